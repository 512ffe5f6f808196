// The wizard's first step: a cluster, one of its topics, and that topic's sample messages.

import { post } from "./api.js";
import { button, empty, field, fill, h, problem, scroller, select, table, turns } from "./dom.js";
import { blankDraft, draftOf } from "./draft.js";
import { clipped, counted, message } from "./format.js";
import { live, watch } from "./live.js";

const OWN = "own";
const OTHER = "other";
const MAX_LISTED = 300;

function samplesTable(samples) {
  const keyed = samples.some((sample) => sample.key !== null);
  const head = ["Partition", "Offset", keyed && "Key", "Value"].map(
    (name) => name && h("th", {}, name),
  );
  const bytes = (base64) =>
    h(base64 === null ? "td.null" : "td.raw", {}, clipped(message(base64).text, 400));
  return table(
    head,
    samples.map((sample) =>
      h(
        "tr",
        {},
        h("td.muted", {}, sample.partition),
        h("td.muted", {}, sample.offset),
        keyed && bytes(sample.key),
        bytes(sample.value),
      ),
    ),
  );
}

const noTopics = () =>
  empty(
    "This cluster has no topics",
    h("p", {}, "Write a message to make one, then refresh the list:"),
    h("pre", {}, `echo '{"id": 1, "name": "Ash"}' | tailrace produce users`),
  );

/** `proceed` is given a draft for the chosen topic. */
export function topicStep(proceed) {
  const [clusters, list, shown] = [h("div"), h("div.list"), h("div.panel")];
  const brokers = h("input", { placeholder: "host:9092", onchange: () => loadTopics() });
  const brokersField = Object.assign(field("Brokers", brokers), { hidden: true });
  const filter = h("input", {
    type: "search",
    placeholder: "Filter topics",
    "aria-label": "Filter topics",
    oninput: drawList,
  });
  const side = h(
    "aside.panel.side",
    { "aria-label": "Topics" },
    clusters,
    brokersField,
    h(
      "div.row.tight",
      {},
      filter,
      button("", "Refresh", () => loadTopics()),
    ),
    list,
  );
  const nextTurn = turns();
  let [cluster, topics] = [OWN, []];

  const where = () =>
    cluster === OWN
      ? {}
      : cluster === OTHER
        ? { brokers: brokers.value }
        : { cluster: cluster.slice(1) };

  function drawClusters() {
    const { embedded, clusters: named } = live.node;
    const options = [
      [OWN, embedded ? "This node's topics" : "This node's Kafka"],
      ...named.map((name) => [`:${name}`, name]),
      [OTHER, "Other brokers…"],
    ];
    fill(
      clusters,
      field(
        "Cluster",
        select(options, cluster, (value) => {
          cluster = value;
          loadTopics();
        }),
      ),
    );
  }

  function drawList() {
    const found = topics.filter((topic) =>
      topic.name.toLowerCase().includes(filter.value.toLowerCase()),
    );
    fill(
      list,
      found
        .slice(0, MAX_LISTED)
        .map(({ name, partitions }) =>
          button(
            ".item",
            [h("span", {}, name), h("small", {}, counted(partitions, "partition"))],
            () => choose(name),
            { title: name },
          ),
        ),
      found.length > MAX_LISTED && h("p.muted.pad", {}, "Filter to see the rest."),
      topics.length > 0 && !found.length && h("p.muted.pad", {}, "Nothing matches."),
    );
  }

  /** Shows `waiting`, and then what `draw` makes of the answer, unless something newer was asked. */
  async function ask(waiting, path, request, draw) {
    const current = nextTurn();
    fill(shown, h("p.muted.pad", { role: "status" }, waiting));
    try {
      const answer = await post(path, request);
      if (current()) fill(shown, draw(answer));
    } catch (error) {
      if (current())
        fill(
          shown,
          problem(
            error,
            button("", "Try again", () => ask(waiting, path, request, draw)),
            /has no messages/.test(error.message) &&
              button(".primary", "Type the columns", () =>
                proceed(blankDraft(where(), request.topic)),
              ),
          ),
        );
    }
  }

  async function loadTopics() {
    brokersField.hidden = cluster !== OTHER;
    topics = [];
    drawList();
    if (cluster === OTHER && !brokers.value.trim()) {
      nextTurn();
      fill(
        shown,
        empty(
          "Name the brokers",
          h(
            "p",
            {},
            "A cluster that needs a login is set up on the node, as a named connection (kafka_cluster).",
          ),
        ),
      );
      return;
    }
    await ask("Listing topics…", "import/topics", where(), (answer) => {
      topics = answer;
      drawList();
      return topics.length
        ? empty(
            "Choose a topic",
            h(
              "p",
              {},
              "You will see its messages, and the columns that they suggest. Nothing is created until the last step.",
            ),
          )
        : noTopics();
    });
  }

  function choose(topic) {
    for (const item of list.children) item.ariaCurrent = item.title === topic ? "true" : null;
    ask(`Reading ${topic}…`, "import/infer", { ...where(), topic }, (inference) => {
      const { spec, sampled, basis, samples } = inference;
      const source = basis === "samples" ? counted(sampled, "sampled message") : `the ${basis}`;
      return [
        h(
          "header",
          {},
          h(
            "div.grow",
            {},
            h("h2", {}, topic),
            h(
              "p.muted",
              {},
              spec.streaming_table
                ? "Debezium's change events. The import keeps a current copy of their table."
                : `${spec.format} with ${counted(spec.columns.length, "column")}, inferred from ${source}`,
            ),
          ),
          button(".primary", "Continue", () => proceed(draftOf(inference))),
        ),
        scroller(".grid.tall", "Sample messages", samplesTable(samples)),
      ];
    });
  }

  watch(() => live.node && !clusters.firstChild && drawClusters());
  return {
    element: h("div.split", {}, side, shown),
    async open(topic) {
      if (topic) cluster = OWN;
      if (live.node) drawClusters();
      await loadTopics();
      if (topic) choose(topic);
    },
  };
}
