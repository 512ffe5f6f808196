// What a chart of a result shows: its current rows, as bars or as a line for each series.

import { barChart, lineChart } from "./charts.js";
import { field, h, select } from "./dom.js";
import { clipped, compact, textOf, whole } from "./format.js";

const MAX_BARS = 40;
const MAX_SERIES = 6;
const NUMERIC = /^(?:\w+\()*(?:U?Int\d|Float|Decimal|INT|BIGINT|DOUBLE|DECIMAL)/;
const NESTED = /^(?:Array|Map|Tuple)/;
const TIME = /^(?:Nullable\()?(?:Date|DATE|TIMESTAMP)/;
// From 1990 to 2100. Few other numbers along an axis are all in this range.
const isEpochMs = (number) => number > 6e11 && number < 4.1e12;

export const isNumeric = ({ type }) => NUMERIC.test(type) && !NESTED.test(type);
const numberOf = (value) => (value === null ? NaN : Number(textOf(value)));
// Times carry no zone here. Read and shown as UTC, they stay as written, with no daylight saving.
const timeOf = (text) =>
  Date.parse(
    `${String(text)
      .replace(" ", "T")
      .replace(/^.{10}$/, "$&T00:00")}Z`,
  );
const spellTime = (ms) => new Date(ms).toISOString().slice(0, 19).replace("T", " ");

/** A table's changes as its rows. With no `key`, a deletion repeats the whole row. */
export function currentRows(rows, deleted, key) {
  const held = new Map();
  for (const row of rows) {
    const identity = JSON.stringify(key.length ? key.map((at) => row[at]) : row);
    const equals = key.length ? [] : (held.get(identity) ?? []);
    if (deleted.has(row)) equals.pop();
    else equals.push(row);
    held.set(identity, equals);
  }
  const current = new Set([...held.values()].flat());
  return key.length ? [...current] : rows.filter((row) => current.has(row));
}

function bars(columns, rows, { x, y }, label) {
  const latest = new Map(rows.map((row) => [textOf(row[x]), row[y]]));
  const all = [...latest]
    .map(([name, value]) => [name, numberOf(value), textOf(value)])
    .filter(([, value]) => Number.isFinite(value));
  const partial = all.length > MAX_BARS && `The first ${MAX_BARS} of ${whole(all.length)}. `;
  const repeats =
    latest.size < rows.length && `Each bar is the last row with its ${columns[x].name}.`;
  return [barChart(all.slice(0, MAX_BARS), label), h("p.muted", {}, partial, repeats)];
}

function across(column, rows, x) {
  if (TIME.test(column.type)) return [(row) => timeOf(row[x]), spellTime];
  if (!isNumeric(column)) {
    const names = [...new Set(rows.map((row) => textOf(row[x])))];
    const places = new Map(names.map((name, at) => [name, at]));
    return [(row) => places.get(textOf(row[x])), (at) => clipped(names[at], 40)];
  }
  const timed = rows.every((row) => row[x] === null || isEpochMs(numberOf(row[x])));
  return [(row) => numberOf(row[x]), timed ? spellTime : compact];
}

function lines(columns, rows, { x, y, by }, label, width) {
  const [place, spellX] = across(columns[x], rows, x);
  const nameOf = (row) => (Number(by) < 0 ? "" : clipped(textOf(row[by]), 40));
  const placed = rows.filter((row) => Number.isFinite(place(row)));
  const series = [...Map.groupBy(placed, nameOf)].map(([name, own]) => ({
    name,
    points: own.map((row) => [place(row), numberOf(row[y])]).sort((a, b) => a[0] - b[0]),
  }));
  const partial =
    series.length > MAX_SERIES && `The first ${MAX_SERIES} of ${whole(series.length)} series.`;
  const options = { label, spellX, width, height: 280 };
  return [lineChart(series.slice(0, MAX_SERIES), options), partial && h("p.muted", {}, partial)];
}

export function chartOf(columns, rows, axes, width) {
  const label = `${columns[axes.y].name} by ${columns[axes.x].name}`;
  return (axes.shape === "bars" ? bars : lines)(columns, rows, axes, label, width);
}

export function firstAxes(columns) {
  const timed = columns.findIndex(({ name, type }) => TIME.test(type) || name === "WINDOWSTART");
  const x = Math.max(timed, 0);
  const by = columns.findIndex(
    (column, at) => at !== x && !isNumeric(column) && !TIME.test(column.type),
  );
  return { x, y: columns.findLastIndex(isNumeric), by, shape: timed < 0 ? "bars" : "line" };
}

export function axisControls(columns, axes, redraw) {
  const named = columns.map((column, at) => [at, column.name]);
  const choose = (label, key, options) =>
    field(
      label,
      select(options, axes[key], (value) => {
        axes[key] = value;
        series.hidden = axes.shape === "bars";
        redraw();
      }),
    );
  const series = choose("Series", "by", [[-1, "One"], ...named]);
  series.hidden = axes.shape === "bars";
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
    series,
  );
}
