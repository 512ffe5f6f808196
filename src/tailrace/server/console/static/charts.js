// Line and bar charts.

import { h, svg } from "./dom.js";
import { clipped, compact } from "./format.js";

const MARGIN = { left: 46, right: 10, top: 10, bottom: 22 };

/** Three or so round values that span the numbers, and zero. */
function ticks(numbers) {
  const low = numbers.reduce((a, b) => Math.min(a, b), 0);
  const high = numbers.reduce((a, b) => Math.max(a, b), 0) || (low ? 0 : 1);
  const rough = (high - low) / 3;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => unit * factor >= rough);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.ceil(high / step) - first + 1 }, (_, at) => (first + at) * step);
}

const scale = (from, to, start, end) => (value) =>
  start + ((value - from) / (to - from || 1)) * (end - start);

/** A value that is not a number breaks the line. A run of one point is drawn as a dot. */
function runs(points) {
  const found = [[]];
  for (const point of points) {
    if (Number.isFinite(point[1])) found.at(-1).push(point);
    else found.push([]);
  }
  return found.filter((run) => run.length);
}

/** Each series has a `name`, and `points` of [x, y] in the order of x. `spellX` labels that axis. */
export function lineChart(series, { label, spellX, width, height }) {
  const points = series.flatMap((each) => runs(each.points).flat()).sort((a, b) => a[0] - b[0]);
  if (points.length < 2) return h("p.chart-wait.muted", {}, "Waiting for more points…");
  const levels = ticks(points.map(([, value]) => value));
  const [first, last] = [points[0][0], points.at(-1)[0]];
  const x = scale(first, last, MARGIN.left, width - MARGIN.right);
  const y = scale(levels[0], levels.at(-1), height - MARGIN.bottom, MARGIN.top);
  const trace = (run) =>
    `M${run.map(([at, value]) => `${x(at).toFixed(1)},${y(value).toFixed(1)}`).join("L")}`;
  const area = (run) => `${trace(run)}V${y(0)}H${x(run[0][0])}Z`;
  const several = series.length > 1;
  const tone = (at) => (several ? `series-${at}` : "");
  const path = (kind, each, draw) =>
    svg("path", { class: kind, d: runs(each.points).map(draw).join("") });
  const text = (content, x, y, anchor) => svg("text", { x, y, "text-anchor": anchor }, content);
  const chart = svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
    levels.map((level) => [
      svg("path", { class: "level", d: `M${MARGIN.left},${y(level)}H${width - MARGIN.right}` }),
      text(compact(level), MARGIN.left - 8, y(level) + 4, "end"),
    ]),
    !several && path("area", series[0], area),
    series.map((each, at) => [
      path(`line ${tone(at)}`, each, trace),
      runs(each.points)
        .filter((run) => run.length === 1)
        .map(([[px, py]]) => svg("circle", { class: tone(at), cx: x(px), cy: y(py), r: 3.5 })),
    ]),
    text(spellX(first), x(first), height - 4, "start"),
    text(spellX(last), x(last), height - 4, "end"),
  );
  const legend = series.map(({ name }, at) => h(`li.series-${at}`, {}, name));
  return [chart, several && h("ul.legend", { "aria-label": "Series" }, legend)];
}

/** `bars` are [name, number, the number's exact text]. */
export function barChart(bars, label) {
  const values = bars.map(([, value]) => value);
  const percent = scale(Math.min(0, ...values), Math.max(0, ...values), 0, 100);
  const rows = bars.map(([name, value, digits]) => {
    const bar = h("i");
    bar.style.marginLeft = `${percent(Math.min(0, value))}%`;
    bar.style.width = `${Math.abs(percent(value) - percent(0))}%`;
    const number = digits.replace(/^-?\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ","));
    return h("li", {}, h("span", {}, clipped(name, 40)), h("div", {}, bar), h("b", {}, number));
  });
  return h("ul.bars", { "aria-label": label }, rows);
}
