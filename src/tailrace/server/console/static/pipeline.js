// The pipeline page: the graph with its live figures, and the chosen part's details below it.

import { detailsPanel, kindOf, stateBadge } from "./details.js";
import { empty, h, heading, link, update } from "./dom.js";
import { compact, counted, duration } from "./format.js";
import { drawGraph } from "./graph.js";
import { flows, needsAttention } from "./layout.js";
import { live, watch } from "./live.js";

const CARD = { width: 168, height: 78 };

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

const emptyCard = ({ id, kind, name }) =>
  h("a.node", { href: link("pipeline", { id }), "data-kind": kind, title: name });

function summary(parts) {
  const workers = parts.filter((part) => part.actions);
  const failing = parts.filter((part) => part.state === "error").length;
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
  let [wanted, revealed] = [null, null];

  /** Scrolls the graph, and not the page, to the chosen card. */
  function reveal(card) {
    const [inner, outer] = [card, canvas].map((each) => each.getBoundingClientRect());
    const beyond = (start, end) =>
      Math.min(0, inner[start] - outer[start] - 22) || Math.max(0, inner[end] - outer[end] + 22);
    canvas.scrollBy(beyond("left", "right"), beyond("top", "bottom"));
    revealed = wanted;
  }

  function draw() {
    const { parts } = live;
    if (element.hidden || !parts) return;
    const matches = ({ name, state = "" }) =>
      `${name} ${state}`.toLowerCase().includes(filter.value.trim().toLowerCase());
    const visible = flows(parts)
      .filter((flow) => flow.some(matches))
      .flat();
    filter.hidden = !parts.length;
    const [focused] = [...(graph?.cards ?? [])].find(([, card]) => card.matches(":focus")) ?? [];
    update(
      canvas,
      [parts.length, visible.map((part) => [part.id, part.inputs, needsAttention(part)])],
      () => {
        graph = visible.length ? drawGraph(visible, CARD, emptyCard) : null;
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
    // The graph is drawn anew when a part fails, and the keyboard must not lose its place.
    graph?.cards.get(focused)?.focus({ preventScroll: true });
    if (graph?.cards.has(wanted) && revealed !== wanted) reveal(graph.cards.get(wanted));
    details.show(chosen);
  }

  watch(draw);
  return {
    element,
    show(parameters) {
      wanted = parameters.get("id") ?? wanted;
      revealed = null;
      details.forget();
      draw();
      if (parameters.has("id")) details.element.scrollIntoView({ block: "nearest" });
    },
  };
}
