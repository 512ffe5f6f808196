// Draws cards that are joined by edges: the pipeline, and the stages of a query.

import { h, svg } from "./dom.js";
import { layout } from "./layout.js";

const GAP = { x: 32, y: 16 };

function edge(from, to, card, step) {
  const [x1, y1] = [from.column * step.x + card.width, from.row * step.y + card.height / 2];
  const [x2, y2] = [to.column * step.x, to.row * step.y + card.height / 2];
  const bend = GAP.x * 0.6;
  // An edge that skips columns runs in the gap between two rows of cards.
  const lane = y1 + step.y / 2;
  const detour = `C${x1 + bend},${y1} ${x1 + 8},${lane} ${x1 + 2 * bend},${lane}H${x2 - 2 * bend}
    C${x2 - 8},${lane} ${x2 - bend},${y2} ${x2},${y2}`;
  const direct = `C${x1 + bend},${y1} ${x2 - bend},${y2} ${x2},${y2}`;
  return svg("path", { d: `M${x1},${y1}${to.column - from.column === 1 ? direct : detour}` });
}

/** Each node has an `id` and `inputs`. `makeCard` gives its element, of the size `card`. */
export function drawGraph(nodes, card, makeCard) {
  const step = { x: card.width + GAP.x, y: card.height + GAP.y };
  const places = layout(nodes);
  const byId = new Map(nodes.map((node) => [node.id, node]));
  const cards = new Map();
  const edges = [];
  // The places are in reading order, which is then that of the Tab key.
  for (const [id, place] of places) {
    cards.set(id, makeCard(byId.get(id)));
    Object.assign(cards.get(id).style, {
      left: `${place.column * step.x}px`,
      top: `${place.row * step.y}px`,
      width: `${card.width}px`,
      height: `${card.height}px`,
    });
    for (const from of byId.get(id).inputs)
      edges.push({ from, to: id, path: edge(places.get(from), place, card, step) });
  }
  const last = (axis) => Math.max(...[...places.values()].map((place) => place[axis]));
  const size = {
    width: last("column") * step.x + card.width,
    height: last("row") * step.y + card.height,
  };
  const lines = svg(
    "svg",
    { ...size, "aria-hidden": "true" },
    edges.map(({ path }) => path),
  );
  return { element: h("div.graph", {}, lines, [...cards.values()]), cards, edges };
}
