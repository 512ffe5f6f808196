// A query's plan as a diagram, with the rows a second and the state of each stage.

import { h, scroller, update } from "./dom.js";
import { bytes, compact, counted } from "./format.js";
import { drawGraph } from "./graph.js";

const CARD = { width: 236, height: 132 };

function card({ id, partitions, steps }) {
  return h(
    "div.node.stage",
    { role: "group", "aria-label": `Stage ${id}` },
    h(
      "span.card-top",
      {},
      h("span.kind", {}, id.replace(/^\d+-/, "")),
      h("small", {}, counted(partitions, "task")),
    ),
    h("p", { title: steps.join("\n") }, steps.join("\n")),
    h("span.card-figures"),
  );
}

function figures(stage, { read_rate, rate, state_bytes } = {}) {
  const flow = stage.inputs.length ? [rate] : [read_rate, rate];
  return [
    h("b", {}, rate !== undefined && `${flow.map(compact).join(" → ")} rows/s`),
    stage.stateful && state_bytes !== undefined && `state ${bytes(state_bytes)}`,
  ];
}

/** `show` takes the query's part of the pipeline. */
export function stageDiagram(stages) {
  const { element, cards, edges } = drawGraph(stages, CARD, card);
  return {
    element: scroller(".canvas.stages", "Stages", element),
    show({ stages: measured = {} }) {
      for (const stage of stages)
        update(cards.get(stage.id).lastChild, measured[stage.id] ?? null, () =>
          figures(stage, measured[stage.id]),
        );
      for (const { from, path } of edges)
        path.classList.toggle("flowing", measured[from]?.rate > 0);
    },
  };
}
