// One statement's result: a grid that grows as rows arrive, a chart of it, and its download.

import { button, fill, h, scroller, table } from "./dom.js";
import { clipped, counted, csv, isNumber, textOf, whole } from "./format.js";
import { axisControls, chartOf, currentRows, firstAxes, isNumeric } from "./plot.js";

const MAX_ROWS = 100000;
const MAX_PUSH_ROWS = 10000;
const PAGE = 200;
const REDRAW_MS = 200;

export const cells = (row, columns) => row.map((value, at) => cell(value, columns[at]));

function cell(value, column) {
  if (value === null) return h(isNumeric(column) ? "td.null.number" : "td.null", {}, "NULL");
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

/** Takes the statement's first frame, and the time at which the wait for that began. */
export function resultView({ statement, columns = [], endless, format, key = [] }, began) {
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
  const axes = firstAxes(columns);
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
        cells(row, columns),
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
    else if (charting)
      fill(plot, chartOf(columns, currentRows(rows, deleted, key), axes, plot.clientWidth || 1000));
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
    end(message, word) {
      if (ending !== null) return;
      ending = word ?? (endless ? "ended" : `${whole(Math.round(performance.now() - began))} ms`);
      if (message) body.append(h("pre.said", {}, message));
      draw();
    },
  };
}
