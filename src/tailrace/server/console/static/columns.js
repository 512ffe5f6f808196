// The wizard's second step: the format and the columns, beside a live preview of the samples.

import { parseExactly, post } from "./api.js";
import { button, field, fill, h, problem, scroller, select, table, turns } from "./dom.js";
import { clipped, counted, message } from "./format.js";
import { cell, columnHead } from "./results.js";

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

/** Asks for a preview once typing pauses, and hands `draw` only the latest answer or error. */
export function previewer(request, draw) {
  const nextTurn = turns();
  return (pause = PAUSE_MS) => {
    const current = nextTurn();
    setTimeout(async () => {
      if (!current()) return;
      const outcome = await post("import/preview", request(), parseExactly).then(
        (preview) => ({ preview }),
        (error) => ({ error }),
      );
      if (current()) draw(outcome);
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
    return rows.slice(0, 5).map((row) => h("tr", {}, place(), row.map(cell)));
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

function verdict(outcomes) {
  const failed = outcomes.filter((outcome) => outcome.reason).length;
  const text = failed
    ? `${failed} of ${counted(outcomes.length, "sample")} would fail`
    : `${counted(outcomes.length, "sample")}, none would fail`;
  return h("span.state", { "data-state": failed ? "error" : "running" }, text);
}

export function columnStep({ spec, samples, notes }, { back, proceed, restart }) {
  const [editor, status, preview] = [
    h("div.scroll.columns"),
    h("span", { role: "status" }),
    scroller(".grid.tall", "Preview"),
  ];
  const next = button(".primary", "Continue", proceed);
  // Keys are chosen by name in the next step, and a name may change here.
  const trial = () => ({ spec: { ...spec, mode: "append", keys: [] }, samples });
  const refresh = previewer(trial, ({ preview: answer, error }) => {
    next.disabled = Boolean(error);
    fill(status, answer && verdict(answer.outcomes));
    fill(preview, error ? problem(error) : previewTable(spec.columns, samples, answer.outcomes));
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
      value: target[key],
      "aria-label": label,
      spellcheck: "false",
      oninput,
      ...attributes,
    });
  }

  function columnRow(column, at) {
    const own = column.origin === "field";
    if (own) column.field ??= column.name;
    const remove = () => {
      spec.columns.splice(at, 1);
      // Otherwise every message that has this field would fail.
      if (own) skips.checked = spec.skip_unknown_fields = true;
      drawColumns(Math.min(at, spec.columns.length - 1));
    };
    return h(
      "tr",
      {},
      h(
        "td",
        {},
        own
          ? input(column, "field", `Field of ${column.name}`)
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
        spec.columns.map(columnRow),
      ),
    );
    editor.querySelector("tbody").children[focused]?.querySelector("input").focus();
    refresh(0);
  }

  let origin = "field";
  function add() {
    const [, name, type] = ORIGINS[origin];
    drawColumns(spec.columns.push({ name, type, origin }) - 1);
  }

  const nextTurn = turns();
  async function reformat(format) {
    const { cluster, brokers, topic } = spec;
    const current = nextTurn();
    try {
      const inference = await post("import/infer", { cluster, brokers, topic, format });
      // By now the user may have chosen another format, or left this step.
      if (current() && editor.isConnected) restart(inference);
    } catch (error) {
      if (current()) fill(preview, problem(error));
    }
  }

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
          spec.format.startsWith("CSV") &&
            field("Delimiter", input(spec, "delimiter", "Delimiter", { maxlength: 1, size: 1 })),
          field(
            "Format",
            select(
              FORMATS.map((name) => [name, name]),
              spec.format,
              reformat,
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
          spec.format === "JSONEachRow" &&
            h("label.choice.chip", {}, skips, "Ignore other fields"),
        ),
      ),
      h("section.panel", {}, h("header", {}, h("h2.grow", {}, "Preview"), status), preview),
    ),
    h("div.row.ends", {}, button("", "Back", back), next),
  );
}
