// The import page: from a topic, by way of its columns, to the three statements that load it.

import { post } from "./api.js";
import { columnStep, PAUSE_MS, previewer } from "./columns.js";
import { button, empty, field, fill, h, heading, link, problem, scroller } from "./dom.js";
import { isSameTopic, savedDraft, saveDraft, specOf } from "./draft.js";
import { sqlBlock } from "./highlight.js";
import { forAdmins, live } from "./live.js";
import { topicStep } from "./topics.js";

const STEPS = ["Topic", "Columns", "Table"];
const PURPOSES = [
  [/^CREATE MATERIALIZED VIEW/, "The view carries them over"],
  [/ENGINE = HaKafka$/m, "The HaKafka table reads the topic"],
  [/ENGINE = Ha\w*MergeTree$/m, "The target table stores the rows"],
  [/^/, "The streaming table applies the database's changes"],
];
const purposeOf = (sql) => PURPOSES.find(([pattern]) => pattern.test(sql))[1];
const MODES = [
  ["append", "Append", "Every message adds a row."],
  ["upsert", "Upsert", "One row a key. The latest wins."],
];
const STARTS = [
  ["earliest", "Beginning", "All that the topic holds."],
  ["latest", "Now", "Only new messages."],
];

function choices(legend, spec, key, options, changed) {
  return h(
    "fieldset",
    {},
    h("legend", {}, legend),
    h(
      "div.choices",
      {},
      options.map(([value, name, meaning]) =>
        h(
          "label.choice",
          {},
          h("input", {
            type: "radio",
            name: key,
            checked: spec[key] === value,
            onchange: () => {
              spec[key] = value;
              changed();
            },
          }),
          h("span", {}, h("strong", {}, name), h("small", {}, meaning)),
        ),
      ),
    ),
  );
}

function keyChoices(spec, changed) {
  const toggle = (column) => (event) => {
    column.key = event.target.checked;
    changed();
  };
  return h(
    "div.row",
    {},
    spec.columns
      .filter((column) => column.stored !== false)
      .map((column) =>
        h(
          "label.choice.chip",
          {},
          h("input", { type: "checkbox", checked: Boolean(column.key), onchange: toggle(column) }),
          column.name,
        ),
      ),
  );
}

function tableStep(draft, { back, done }) {
  const { spec } = draft;
  const [statements, trouble, keysLegend] = [
    scroller(".statements", "Statements"),
    h("div"),
    h("legend"),
  ];
  const create = button(".primary", "Create import", submit, { disabled: true });
  const refresh = previewer(
    draft,
    () => ({ spec: specOf(draft) }),
    ({ preview, error }) => {
      const taken = preview?.conflict && {
        message: preview.conflict,
        hint: "Choose another database, or another name for the table.",
      };
      const forbidden = live.node?.read_only && {
        message: "Your role cannot create tables.",
        hint: "An admin can run these statements for you.",
      };
      const obstacle = error ?? (taken || forbidden);
      Object.assign(create, { disabled: Boolean(obstacle) }, forAdmins());
      fill(trouble, obstacle && problem(obstacle));
      statements.classList.toggle("stale", !preview);
      if (preview)
        fill(
          statements,
          preview.statements.map((sql) => [h("h3", {}, purposeOf(sql)), sqlBlock(sql)]),
        );
    },
  );

  function changed(pause = 0) {
    create.disabled = true;
    fill(keysLegend, spec.mode === "upsert" ? "Unique key" : "Sort by (optional)");
    refresh(pause);
  }

  async function submit() {
    create.disabled = true;
    try {
      done(await post("import/create", specOf(draft)));
    } catch (error) {
      fill(trouble, problem(error));
      create.disabled = false;
    }
  }

  const name = (label, key) =>
    field(
      label,
      h("input", {
        value: spec[key],
        spellcheck: "false",
        oninput: (event) => {
          spec[key] = event.target.value;
          changed(PAUSE_MS);
        },
      }),
    );
  changed();
  return h(
    "div.stack",
    {},
    h(
      "div.halves",
      {},
      h(
        "section.panel",
        {},
        h("header", {}, h("h2", {}, "Table")),
        h(
          "div.stack.pad",
          {},
          h("div.choices", {}, name("Database", "database"), name("Table name", "table")),
          choices("Writes", spec, "mode", MODES, changed),
          h("fieldset", {}, keysLegend, keyChoices(spec, changed)),
          choices("Start from", spec, "start", STARTS, changed),
        ),
        trouble,
      ),
      h(
        "section.panel",
        {},
        h(
          "header",
          {},
          h("h2.grow", {}, "Statements"),
          h("span.muted", {}, "All are created, or none"),
        ),
        statements,
      ),
    ),
    h("div.row.ends", {}, button("", "Back", back), create),
  );
}

export function wizardPage() {
  const [steps, body] = [h("ol.steps"), h("div", { tabindex: -1 })];
  const element = h(
    "section.page",
    {},
    heading("Import", "Load a topic into a table, exactly once, and keep it up to date.", steps),
    body,
  );
  let step = 0;
  let draft = savedDraft();
  // Going back to the topics, and on with the same one, loses no edit.
  const topics = topicStep((fresh) =>
    showColumns(draft && isSameTopic(draft.spec, fresh.spec) ? draft : fresh),
  );

  function go(number, content, focus = true) {
    step = number;
    if (draft) draft.step = step;
    saveDraft(draft);
    fill(
      steps,
      STEPS.map((name, at) =>
        h(at < step ? "li.done" : "li", { "aria-current": at === step && "step" }, name),
      ),
    );
    fill(body, content);
    if (focus) body.focus({ preventScroll: true });
  }

  function showColumns(chosen) {
    draft = chosen;
    go(1, columnStep(draft, { back: showTopics, proceed: showTable, restart: showColumns }));
  }

  function showTopics() {
    go(0, topics.element);
    topics.open(isSameTopic(draft.spec, { topic: draft.spec.topic }) ? draft.spec.topic : null);
  }

  function showTable() {
    const done = (created) => showDone(draft.spec, created);
    go(2, tableStep(draft, { back: () => showColumns(draft), done }));
  }

  function showDone(spec, created) {
    draft = null;
    const sql = `SELECT * FROM ${created.table} LIMIT 100;`;
    go(
      STEPS.length,
      h(
        "div.panel",
        {},
        empty(
          `${spec.table} is loading`,
          h(
            "p",
            {},
            `Messages from ${spec.topic} now land in it as they arrive. Any that do not fit are kept as dead letters.`,
          ),
          h(
            "div.row",
            {},
            h("a.button.primary", { href: link("editor", { sql }) }, "Query the table"),
            h(
              "a.button",
              { href: link("pipeline", { id: created.feed }) },
              "See it in the pipeline",
            ),
            button("", "Import another", () => begin()),
          ),
        ),
      ),
    );
  }

  function begin(topic, focus) {
    go(0, topics.element, focus);
    topics.open(topic);
  }

  return {
    element,
    show(parameters) {
      const underWay = step > 0 && step < STEPS.length;
      const topic = parameters.get("topic");
      // A reload must not start again.
      history.replaceState(null, "", "#import");
      if (topic || (!underWay && !draft?.step)) begin(topic, false);
      else if (!underWay) (draft.step === 1 ? showColumns : showTable)(draft);
    },
  };
}
