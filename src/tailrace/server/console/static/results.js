// One statement's result: a grid that grows as rows arrive, a chart of it, and its download.

import { barChart, lineChart } from "./charts.js";
import { button, field, fill, h, scroller, select, table } from "./dom.js";
import { clipped, compact, counted, csv, isNumber, moment, textOf, whole } from "./format.js";

const MAX_ROWS = 100000;
const MAX_PUSH_ROWS = 10000;
const PAGE = 200;
const MAX_BARS = 40;
const REDRAW_MS = 200;
const NUMERIC = /^(?:\w+\()*(?:U?Int\d|Float|Decimal|INT|BIGINT|DOUBLE|DECIMAL)/;
const NESTED = /^(?:Array|Map|Tuple)/;
const TIME = /^(?:Nullable\()?(?:Date|DATE|TIMESTAMP)/;

const isNumeric = ({ type }) => NUMERIC.test(type) && !NESTED.test(type);
const numberOf = (value) => (value === null ? NaN : Number(textOf(value)));

export function cell(value) {
  if (value === null) return h("td.null", {}, "NULL");
  const text = textOf(value);
  return h(
    isNumber(value) ? "td.number" : "td",
    { title: text.length > 50 && clipped(text, 2000) },
    clipped(text, 300),
  );
}

export const columnHead = (column) =>
  h(
    isNumeric(column) ? "th.number" : "th",
    { scope: "col" },
    column.name,
    h("small", { title: column.type }, clipped(column.type, 32)),
  );

function download(parts, name) {
  const href = URL.createObjectURL(new Blob(parts));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

function chartOf(columns, rows, deleted, { x, y, shape }) {
  const label = `${columns[y].name} by ${columns[x].name}`;
  if (shape === "bars") {
    // A later row replaces an earlier one, so a push query's bars follow its table.
    const latest = new Map();
    for (const row of rows) latest.set(textOf(row[x]), deleted.has(row) ? NaN : numberOf(row[y]));
    const bars = [...latest].filter(([, value]) => Number.isFinite(value));
    const partial = bars.length > MAX_BARS && `The first ${MAX_BARS} of ${whole(bars.length)}. `;
    const repeats =
      latest.size < rows.length && `Each bar is the last row with its ${columns[x].name}.`;
    return [barChart(bars.slice(0, MAX_BARS), label), h("p.muted", {}, partial, repeats)];
  }
  const timed = TIME.test(columns[x].type);
  // Times carry no zone here, so they are read and shown as they are written.
  const time = (text) =>
    Date.parse(String(text).replace(" ", "T") + (String(text).length > 10 ? "" : "T00:00"));
  const place = (row, at) => (timed ? time(row[x]) : isNumeric(columns[x]) ? numberOf(row[x]) : at);
  const points = rows
    .map((row, at) => [place(row, at), numberOf(row[y])])
    .filter((point) => point.every(Number.isFinite));
  const spellX = timed
    ? moment
    : isNumeric(columns[x])
      ? compact
      : (at) => clipped(textOf(rows[at][x]), 40);
  return lineChart(
    points.sort((a, b) => a[0] - b[0]),
    { label, spellX, width: 1000, height: 280 },
  );
}

function axisControls(columns, axes, redraw) {
  const named = columns.map((column, at) => [at, column.name]);
  const choose = (label, key, options) =>
    field(
      label,
      select(options, axes[key], (value) => {
        axes[key] = value;
        redraw();
      }),
    );
  return h(
    "div.row.axes",
    {},
    choose("Shape", "shape", [
      ["bars", "Bars"],
      ["line", "Line"],
    ]),
    choose("Across", "x", named),
    choose(
      "Value",
      "y",
      named.filter(([at]) => isNumeric(columns[at])),
    ),
  );
}

/** Takes the statement's first frame, and the time at which the wait for that began. */
export function resultView({ statement, columns = [], endless, format }, began) {
  const [status, body, controls] = [h("span.muted"), h("div"), h("div.row")];
  const title = h(
    "code.grow.statement",
    { title: clipped(statement, 2000) },
    clipped(statement.replace(/\s+/g, " "), 200),
  );
  const element = h(
    "section.panel.result",
    { "aria-label": "Result" },
    h("header", {}, title, status, controls),
    body,
  );
  const [grid, plot] = [scroller(".grid", "Rows"), h("div.plot")];
  const axes = {
    x: 0,
    y: columns.findLastIndex(isNumeric),
    shape: TIME.test(columns[0]?.type) ? "line" : "bars",
  };
  const deleted = new WeakSet();
  let rows = [];
  let total = 0;
  let shown = PAGE;
  let charting = false;
  let timer = null;
  let ending = null;

  function drawGrid() {
    const visible = endless ? rows.slice(-shown).reverse() : rows.slice(0, shown);
    const lines = visible.map((row) =>
      h(
        deleted.has(row) ? "tr.deleted" : "tr",
        { title: deleted.has(row) && "This key was deleted" },
        row.map(cell),
      ),
    );
    const more = button(".quiet", "Show more rows", () => {
      shown += 5 * PAGE;
      draw();
    });
    const none = ending === null ? "Waiting for rows…" : "No rows.";
    fill(
      grid,
      table(columns.map(columnHead), lines),
      rows.length > shown && more,
      !total && h("p.muted.pad", {}, none),
    );
  }

  function draw() {
    clearTimeout(timer);
    timer = null;
    const kept =
      total > rows.length && `${endless ? "the latest" : "the first"} ${whole(rows.length)} kept`;
    const facts = [
      columns.length && !format && counted(total, "row"),
      kept,
      endless && "newest first",
      ending,
    ];
    fill(
      status,
      ending === null && h("span.state", { "data-state": "running" }, endless ? "live" : "running"),
      facts.filter(Boolean).join(" · "),
    );
    if (format) fill(grid, h("pre", {}, clipped(new TextDecoder().decode(pieces()[0]), 100000)));
    else if (charting) fill(plot, chartOf(columns, rows, deleted, axes));
    else if (columns.length) drawGrid();
  }

  const pieces = (all = false) =>
    (all ? rows : rows.slice(0, 1)).map(([piece]) =>
      Uint8Array.from(atob(piece), (c) => c.charCodeAt(0)),
    );

  function toggleChart(event) {
    charting = !charting;
    event.currentTarget.ariaPressed = String(charting);
    fill(body, charting ? [axisControls(columns, axes, draw), plot] : grid);
    draw();
  }

  function saveCsv() {
    const flagged = rows.some((row) => deleted.has(row));
    const names = [...columns.map((column) => column.name), ...(flagged ? ["_deleted"] : [])];
    download(
      [csv([names, ...(flagged ? rows.map((row) => [...row, deleted.has(row)]) : rows)])],
      "result.csv",
    );
  }

  if (columns.length) fill(body, grid);
  if (format)
    fill(
      controls,
      button("", "Download", () => download(pieces(true), `result.${format.toLowerCase()}`)),
    );
  else if (columns.length) {
    const chartable =
      axes.y < 0 ? { disabled: true, title: "A chart needs a column of numbers" } : {};
    fill(
      controls,
      button("", "Chart", toggleChart, { "aria-pressed": "false", ...chartable }),
      button("", "Download CSV", saveCsv),
    );
  }
  draw();

  return {
    element,
    /** Returns false once a result that has an end is too long to keep. */
    add(frame) {
      for (const at of frame.deleted ?? []) deleted.add(frame.rows[at]);
      total += frame.rows.length;
      rows = endless
        ? rows.concat(frame.rows).slice(-MAX_PUSH_ROWS)
        : rows.concat(frame.rows).slice(0, MAX_ROWS);
      timer ??= setTimeout(draw, REDRAW_MS);
      return endless || total <= MAX_ROWS;
    },
    end(message, word = `${whole(Math.round(performance.now() - began))} ms`) {
      if (ending !== null) return;
      ending = word;
      if (message) body.append(h("pre.said", {}, message));
      draw();
    },
  };
}
