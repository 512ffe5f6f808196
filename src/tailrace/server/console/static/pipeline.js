// The pipeline page: the graph with its live figures, and the chosen part's details below it.

import { detailsPanel, kindOf, stateBadge } from "./details.js";
import { empty, h, heading, link, svg, update } from "./dom.js";
import { compact, counted, duration } from "./format.js";
import { flows, layout, needsAttention } from "./layout.js";
import { live, watch } from "./live.js";

const CARD = { width: 176, height: 78 };
const STEP = { x: 216, y: 94 };

function figures(part) {
  const rate = part.rate === undefined ? "" : `${compact(part.rate)}/s`;
  const lag = part.lag_messages === undefined ? "" : `lag ${compact(part.lag_messages)}`;
  return [rate, lag].filter(Boolean);
}

function card(part) {
  const [rate, lag] = figures(part);
  return [
    h("span.card-top", {}, h("span.kind", {}, kindOf(part)), stateBadge(part.state)),
    h("strong", {}, part.name),
    part.state === "error"
      ? h("span.card-error", {}, part.error)
      : h("span.card-figures", {}, h("b", {}, rate), lag),
    part.dead_letters > 0 && h("span.count", {}, `${compact(part.dead_letters)} dead`),
  ];
}

function edge(from, to) {
  const [x1, y1] = [from.column * STEP.x + CARD.width, from.row * STEP.y + CARD.height / 2];
  const [x2, y2] = [to.column * STEP.x, to.row * STEP.y + CARD.height / 2];
  const bend = (STEP.x - CARD.width) * 0.6;
  // An edge that skips columns runs in the gap between two rows of cards.
  const lane = y1 + STEP.y / 2;
  const detour = `C${x1 + bend},${y1} ${x1 + 8},${lane} ${x1 + 2 * bend},${lane}H${x2 - 2 * bend}
    C${x2 - 8},${lane} ${x2 - bend},${y2} ${x2},${y2}`;
  const direct = `C${x1 + bend},${y1} ${x2 - bend},${y2} ${x2},${y2}`;
  return svg("path", { d: `M${x1},${y1}${to.column - from.column === 1 ? direct : detour}` });
}

function drawGraph(parts) {
  const places = layout(parts);
  const cards = new Map();
  const edges = [];
  const inReadingOrder = [...places.keys()].map((id) => parts.find((part) => part.id === id));
  for (const part of inReadingOrder) {
    const place = places.get(part.id);
    const element = h("a.node", {
      href: link("pipeline", { id: part.id }),
      "data-kind": part.kind,
      title: part.name,
    });
    Object.assign(element.style, {
      left: `${place.column * STEP.x}px`,
      top: `${place.row * STEP.y}px`,
    });
    cards.set(part.id, element);
    edges.push(
      ...part.inputs.map((from) => ({ from, to: part.id, path: edge(places.get(from), place) })),
    );
  }
  const width =
    Math.max(...[...places.values()].map((place) => place.column)) * STEP.x + CARD.width;
  const height = Math.max(...[...places.values()].map((place) => place.row)) * STEP.y + CARD.height;
  const lines = svg(
    "svg",
    { width, height, "aria-hidden": "true" },
    edges.map(({ path }) => path),
  );
  return { element: h("div.graph", {}, lines, [...cards.values()]), cards, edges };
}

function summary(parts) {
  const workers = parts.filter((part) => part.actions);
  const failing = workers.filter((part) => part.state === "error").length;
  const running = workers.filter((part) => part.state === "running").length;
  const lag = Math.max(0, ...workers.map((part) => part.lag_seconds));
  const rate = workers.reduce((sum, part) => sum + (part.rate ?? 0), 0);
  const dead = parts.reduce((sum, part) => sum + (part.dead_letters ?? 0), 0);
  return [
    [
      failing ? counted(failing, "error") : `${running} of ${workers.length}`,
      failing ? "Needs attention" : "Running",
      failing,
    ],
    [`${compact(rate)}/s`, "Messages read"],
    [duration(lag), "Longest lag"],
    [compact(dead), "Dead letters", dead],
  ];
}

const nothingYet = () =>
  empty(
    "Nothing is flowing yet",
    h(
      "p",
      {},
      "Import a topic into a table, or define streams and queries in SQL. They appear here with their live rate and lag.",
    ),
    h(
      "div.row",
      {},
      h("a.button.primary", { href: "#import" }, "Import a topic"),
      h("a.button", { href: "#editor" }, "Write SQL"),
    ),
  );

export function pipelinePage() {
  const totals = h("dl.totals");
  const canvas = h("div.panel.canvas", { role: "group", "aria-label": "Pipeline graph" });
  const details = detailsPanel();
  const filter = h("input.pipeline-filter", {
    type: "search",
    placeholder: "Filter by name or state",
    "aria-label": "Filter the pipeline",
    oninput: draw,
  });
  const element = h(
    "section.page",
    {},
    heading("Pipeline", "From topics, through queries and views, to tables.", totals),
    filter,
    canvas,
    details.element,
  );
  let graph = null;
  let wanted = null;

  function draw() {
    const { parts } = live;
    if (element.hidden || !parts) return;
    const matches = ({ name, state = "" }) =>
      `${name} ${state}`.toLowerCase().includes(filter.value.trim().toLowerCase());
    const visible = flows(parts)
      .filter((flow) => flow.some(matches))
      .flat();
    filter.hidden = !parts.length;
    update(
      canvas,
      [parts.length, visible.map((part) => [part.id, part.inputs, needsAttention(part)])],
      () => {
        graph = visible.length ? drawGraph(visible) : null;
        return graph?.element ?? (parts.length ? empty("Nothing matches") : nothingYet());
      },
    );
    const figures = parts.length ? summary(parts) : [];
    update(totals, figures, () =>
      figures.map(([value, label, bad]) =>
        h(bad ? "div.alarm" : "div", {}, h("dt", {}, label), h("dd", {}, value)),
      ),
    );
    const byId = new Map(parts.map((part) => [part.id, part]));
    wanted ??= (parts.find(needsAttention) ?? parts.find((part) => part.actions) ?? parts[0])?.id;
    // If it has gone, no other takes its place, where a click on Stop might be on its way.
    const chosen = byId.get(wanted);
    for (const part of visible) {
      const node = graph.cards.get(part.id);
      update(node, part, () => card(part));
      node.ariaCurrent = part === chosen ? "true" : null;
      node.dataset.state = part.state ?? "";
    }
    for (const { from, to, path } of graph?.edges ?? []) {
      path.classList.toggle("flowing", byId.get(from).rate > 0 && byId.get(to).rate > 0);
    }
    details.show(chosen);
  }

  watch(draw);
  return {
    element,
    show(parameters) {
      wanted = parameters.get("id") ?? wanted;
      details.forget();
      draw();
      if (parameters.has("id")) details.element.scrollIntoView({ block: "nearest" });
    },
  };
}
