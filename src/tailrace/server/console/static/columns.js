// The wizard's second step: the format and the columns, beside a live preview of the samples.

import { parseExactly, post } from "./api.js";
import { button, field, fill, h, problem, scroller, select, table, turns } from "./dom.js";
import { saveDraft, specOf, withEdits } from "./draft.js";
import { clipped, counted, message, whole } from "./format.js";
import { live, watch } from "./live.js";
import { cells, columnHead } from "./results.js";

const FORMATS = [
  "JSONEachRow",
  "JSONCompactEachRow",
  "CSV",
  "CSVWithNames",
  "TSV",
  "TSVWithNames",
  "AvroConfluent",
  "ProtobufConfluent",
  "Avro",
  "JSONAsString",
  "LineAsString",
  "RawBLOB",
];
const TYPES = [
  "String",
  "Int32",
  "Int64",
  "UInt64",
  "Float64",
  "Decimal(18, 2)",
  "Bool",
  "Date32",
  "DateTime64(3, 'UTC')",
  "UUID",
];
const SUGGESTED = [
  ...TYPES.flatMap((type) => [type, `Nullable(${type})`]),
  "LowCardinality(String)",
  "Array(String)",
  "Map(String, String)",
];
const ORIGINS = {
  field: ["A field", "new_column", "Nullable(String)"],
  key: ["The key, as text", "message_key", "String"],
  int_key: ["The key, as INT", "message_key", "Nullable(Int32)"],
  bigint_key: ["The key, as BIGINT", "message_key", "Nullable(Int64)"],
  timestamp: ["The timestamp", "message_time", "Nullable(DateTime64(3, 'UTC'))"],
  partition: ["The partition", "message_partition", "UInt64"],
  offset: ["The offset", "message_offset", "UInt64"],
};
export const PAUSE_MS = 250;

const POSITIONAL = /^(?:CSV|TSV|JSONCompact)/;

let retry = null;
watch(() => !live.error && retry?.());

/**
 * Saves the draft, asks for a preview once typing pauses, and hands `draw` only the latest answer
 * or error. After an outage it asks again.
 */
export function previewer(draft, request, draw) {
  const nextTurn = turns();
  return function refresh(pause = PAUSE_MS) {
    const current = nextTurn();
    retry = null;
    saveDraft(draft);
    setTimeout(async () => {
      if (!current()) return;
      const outcome = await post("import/preview", request(), parseExactly).then(
        (preview) => ({ preview }),
        (error) => ({ error }),
      );
      if (!current()) return;
      if (outcome.error && !(outcome.error.status < 500)) retry = () => refresh(0);
      draw(outcome);
    }, pause);
  };
}

function previewTable(columns, samples, outcomes) {
  const lines = outcomes.map(({ rows, reason }, at) => {
    const { partition, offset, value } = samples[at];
    const place = () => h("td.muted", {}, `${partition}:${offset}`);
    const across = (...content) => h("td.wide", { colspan: columns.length }, content);
    if (reason)
      return h(
        "tr.failed",
        {},
        place(),
        across(h("span.reason", {}, reason), h("code", {}, clipped(message(value).text, 300))),
      );
    if (!rows.length)
      return h(
        "tr",
        {},
        place(),
        across(
          h("span.muted", {}, value === null ? "No value: it gives no row" : "It gives no row"),
        ),
      );
    return rows.slice(0, 5).map((row) => h("tr", {}, place(), cells(row, columns)));
  });
  const failedFirst = [
    ...lines.filter((_, at) => outcomes[at].reason),
    ...lines.filter((_, at) => !outcomes[at].reason),
  ];
  return table(
    [h("th", {}, "Message", h("small", {}, "partition:offset")), columns.map(columnHead)],
    failedFirst,
  );
}

function verdict(outcomes, sampled) {
  const failed = outcomes.filter((outcome) => outcome.reason).length;
  const checked = counted(outcomes.length, "sample");
  const rest = sampled > outcomes.length ? `; ${whole(sampled - outcomes.length)} not tried` : "";
  const text =
    (failed ? `${failed} of ${checked} would fail` : `${checked}, none would fail`) + rest;
  return h("span.state", { "data-state": failed ? "error" : "running" }, text);
}

export function columnStep(draft, { back, proceed, restart }) {
  const { spec, samples, sampled, notes } = draft;
  const shown = () => spec.columns.filter((column) => column.stored !== false);
  const [editor, status, preview] = [
    h("div.scroll.columns"),
    h("span", { role: "status" }),
    scroller(".grid.tall", "Preview"),
  ];
  const next = button(".primary", "Continue", proceed);
  // What is wrong with the table is for the next step to say.
  const plain = {
    database: "default",
    table: "preview",
    ...(!spec.streaming_table && { mode: "append", keys: [] }),
  };
  const trial = () => ({ spec: { ...specOf(draft), ...plain }, samples });
  const refresh = previewer(draft, trial, ({ preview: answer, error }) => {
    next.disabled = Boolean(error);
    fill(status, answer?.outcomes.length > 0 && verdict(answer.outcomes, sampled));
    fill(preview, error ? problem(error) : previewTable(shown(), samples, answer.outcomes));
  });

  const skips = h("input", {
    type: "checkbox",
    checked: spec.skip_unknown_fields,
    onchange() {
      spec.skip_unknown_fields = skips.checked;
      refresh(0);
    },
  });

  function input(target, key, label, attributes = {}) {
    const oninput = (event) => {
      target[key] = event.target.value;
      refresh();
    };
    return h("input", {
      value: target[key] ?? "",
      "aria-label": label,
      spellcheck: "false",
      oninput,
      ...attributes,
    });
  }

  function columnRow(column, at) {
    const own = column.origin === "field";
    const remove = () => {
      // Where fields go by position, each must still be read.
      if (own && column.found && samples.length && POSITIONAL.test(spec.format))
        column.stored = false;
      else spec.columns.splice(spec.columns.indexOf(column), 1);
      // Otherwise every message that has this field would fail.
      if (own) skips.checked = spec.skip_unknown_fields = true;
      drawColumns(Math.min(at, shown().length - 1));
    };
    return h(
      "tr",
      {},
      h(
        "td",
        {},
        own
          ? input(column, "field", `Field of ${column.name}`, { placeholder: "The column's name" })
          : h("span.muted", {}, ORIGINS[column.origin][0]),
      ),
      h("td", {}, input(column, "name", `Name of ${column.name}`)),
      h(
        "td",
        {},
        input(column, "type", `Type of ${column.name}`, { list: "types", disabled: !own }),
      ),
      h(
        "td",
        {},
        button(".quiet", "×", remove, { "aria-label": `Remove ${column.name}`, title: "Remove" }),
      ),
    );
  }

  function drawColumns(focused) {
    fill(
      editor,
      table(
        ["From", "Column", "Type", ""].map((name) => h("th", {}, name)),
        shown().map(columnRow),
      ),
    );
    editor.querySelector("tbody").children[focused]?.querySelector("input").focus();
    refresh(0);
  }

  let origin = "field";
  function add() {
    const [, name, type] = ORIGINS[origin];
    spec.columns.push({ name, type, origin, field: null });
    drawColumns(shown().length - 1);
  }

  const nextTurn = turns();
  async function reformat(format, delimiter = "") {
    const { cluster, brokers, topic } = spec;
    if (!samples.length)
      return restart({ ...draft, spec: { ...spec, format, delimiter: delimiter || "," } });
    const current = nextTurn();
    try {
      const inference = await post("import/infer", { cluster, brokers, topic, format, delimiter });
      // By now the user may have chosen another format, or left this step.
      if (current() && editor.isConnected) restart(withEdits(inference, draft));
    } catch (error) {
      if (current()) fill(preview, problem(error));
    }
  }

  const delimiter = h("input", {
    value: spec.delimiter,
    maxlength: 1,
    size: 1,
    oninput: () => delimiter.value && reformat(spec.format, delimiter.value),
  });

  drawColumns();
  const origins = Object.entries(ORIGINS).map(([value, [label]]) => [value, label]);
  return h(
    "div.stack",
    {},
    notes.map((note) => h("div.notice.warn", {}, `${note[0].toUpperCase()}${note.slice(1)}.`)),
    h(
      "div.halves",
      {},
      h(
        "section.panel",
        {},
        h(
          "header",
          {},
          h("h2.grow", {}, "Columns"),
          spec.format.startsWith("CSV") && field("Delimiter", delimiter),
          field(
            "Format",
            select(
              [...new Set([...FORMATS, spec.format])].map((name) => [name, name]),
              spec.format,
              reformat,
              { disabled: Boolean(spec.streaming_table) },
            ),
          ),
        ),
        editor,
        h(
          "datalist",
          { id: "types" },
          SUGGESTED.map((value) => h("option", { value })),
        ),
        h(
          "footer",
          {},
          select(origins, origin, (value) => (origin = value), {
            "aria-label": "What the new column reads",
          }),
          button("", "Add column", add),
          spec.format === "JSONEachRow" && h("label.choice.chip", {}, skips, "Ignore other fields"),
        ),
      ),
      h("section.panel", {}, h("header", {}, h("h2.grow", {}, "Preview"), status), preview),
    ),
    h("div.row.ends", {}, button("", "Back", back), next),
  );
}
