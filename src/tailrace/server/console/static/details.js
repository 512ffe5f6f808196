// One part of the pipeline: its controls, charts, replicas, definition and plan.

import { execute, get } from "./api.js";
import { lineChart } from "./charts.js";
import { button, fill, h, link, problem, scroller, table, turns, update } from "./dom.js";
import { bytes, clock, compact, counted, duration, moment, whole } from "./format.js";
import { sqlBlock } from "./highlight.js";
import { forAdmins, live } from "./live.js";
import { stageDiagram } from "./stages.js";

const KINDS = { consumer: "HaKafka", "streaming table": "Streaming table" };
const capital = (word) => word[0].toUpperCase() + word.slice(1);

export const kindOf = (part) => KINDS[part.kind] ?? capital(part.kind);
export const stateBadge = (state) => state && h("span.state", { "data-state": state }, state);

function chart(part, figure, title, now) {
  const points = live.history.get(part.id).filter((point) => point[figure] !== undefined);
  const options = { label: `${title} of ${part.name}`, spellX: clock, width: 330, height: 170 };
  return h(
    "figure",
    {},
    h("figcaption", {}, h("h3", {}, title), h("b", {}, now)),
    lineChart([{ points: points.map((point) => [point.time * 1000, point[figure]]) }], options),
  );
}

function charts(part) {
  const { rate, lag_messages: lag, lag_seconds: seconds } = part;
  return [
    part.messages !== undefined &&
      chart(part, "rate", "Rate", rate === undefined ? "" : `${compact(rate)} messages/s`),
    lag !== undefined &&
      chart(part, "lag", "Lag", `${counted(lag, "message")} · ${duration(seconds)}`),
  ];
}

function facts(part) {
  const { watermark_ms: watermark, watermark_held_by: holder } = part;
  const listed = [
    watermark !== undefined && [
      "Watermark",
      moment(watermark) + (holder ? `, held back by ${holder}` : ""),
    ],
    part.state_bytes && ["State", bytes(part.state_bytes)],
    part.late_records && ["Late records", whole(part.late_records)],
    ...(part.failed_expressions ?? []).map(({ expression, count, reason }) => [
      `Failed ${counted(count, "time")}`,
      `${expression}: ${reason}`,
    ]),
  ];
  return listed.filter(Boolean).map(([name, text]) => [h("dt", {}, name), h("dd", {}, text)]);
}

function replicas(part) {
  const role = (share) => (part.kind === "query" ? "Worker" : share.leads ? "Leader" : "Standby");
  const head = [
    ...["Replica", "Shard", "Role", "State"].map((name) => h("th", {}, name)),
    h("th.number", {}, "Messages"),
  ];
  const rows = part.replicas.map((share) =>
    h(
      "tr",
      {},
      [share.replica, share.shard, role(share), stateBadge(share.state)].map((cell) =>
        h("td", {}, cell),
      ),
      h("td.number", {}, whole(share.messages)),
    ),
  );
  return table(head, rows);
}

function links(part) {
  const stream = part.kind === "stream" || part.kind === "streaming table";
  const sql = `SELECT * FROM ${part.sql_name} ${stream ? "EMIT CHANGES" : "LIMIT 100"};`;
  return [
    part.dead_letters > 0 &&
      h(
        "a.button",
        { href: link("dead-letters", { source: part.dead_letter_source }) },
        counted(part.dead_letters, "dead letter"),
      ),
    part.sql_name &&
      h(
        "a.button",
        { href: link("editor", { sql }) },
        stream ? "Watch in the editor" : "Query in the editor",
      ),
    part.id.startsWith("topic::") &&
      h("a.button", { href: link("import", { topic: part.name }) }, "Import into a table"),
  ];
}

export function detailsPanel() {
  const [title, shortcuts, controls] = [h("div.row.grow.title"), h("div.row"), h("div.row")];
  const [trouble, outcome, figures, shares, definition] = [
    h("div"),
    h("div"),
    h("div.figures"),
    h("div.scroll"),
    h("div.definition"),
  ];
  const [progress, stages] = [h("dl.facts"), h("div")];
  const element = h(
    "section.panel",
    { "aria-label": "Details", hidden: true },
    h("header", {}, title, shortcuts, controls),
    trouble,
    outcome,
    stages,
    h("div.details", {}, h("div", {}, figures, progress, shares), definition),
  );
  const nextTurn = turns();
  let [shown, diagram, described] = [null, null, false];

  async function act(verb) {
    const { actions, name } = shown;
    fill(outcome);
    try {
      await execute(actions[verb]);
      if (verb === "restart")
        fill(outcome, h("div.notice", { role: "status" }, `Restarted ${name}.`));
    } catch (error) {
      fill(outcome, problem(error));
    }
  }

  const isOff = () => shown.state === "stopped" || shown.state === "paused";
  const toggle = button("", "", () => act(isOff() ? "start" : "stop"));
  const restart = button("", "Restart", () => act("restart"));

  async function describe(part) {
    const current = nextTurn();
    for (const each of [definition, outcome, stages]) fill(each);
    [diagram, described] = [null, true];
    if (part.kind === "topic" || part.kind === "connector") return;
    const answer = await get("definition", { id: part.id }).catch((error) => ({ error }));
    if (!current() || !shown) return;
    const { statement, plan, error } = answer;
    if (error) {
      // After an outage it is asked for again.
      described = error.status < 500;
      return fill(definition, problem(error));
    }
    fill(
      definition,
      h("h3", {}, "Definition"),
      scroller("", "Definition", sqlBlock(statement)),
      plan && [h("h3", {}, "Plan"), scroller("", "Plan", h("pre", {}, plan))],
    );
    if (!answer.stages.length) return;
    diagram = stageDiagram(answer.stages);
    diagram.show(shown);
    fill(stages, diagram.element);
  }

  function show(part) {
    if (part && (part.id !== shown?.id || (!described && !live.error))) describe(part);
    shown = part;
    element.hidden = !part;
    if (!part) return;
    update(title, [part.id, part.state], () => [
      h("h2", {}, part.name),
      stateBadge(part.state),
      h("span.muted", {}, part.detail ?? kindOf(part)),
    ]);
    update(shortcuts, [part.id, part.dead_letters], () => links(part));
    update(controls, Boolean(part.actions), () => part.actions && [toggle, restart]);
    update(toggle, isOff(), () => (isOff() ? "Start" : "Stop"));
    toggle.classList.toggle("primary", isOff());
    for (const control of [toggle, restart])
      Object.assign(control, { disabled: false, title: "" }, forAdmins());
    update(trouble, part.error ?? "", () => part.error && problem({ message: part.error }));
    update(shares, [part.id, part.replicas], () => part.replicas && replicas(part));
    fill(figures, charts(part));
    diagram?.show(part);
    update(progress, part, () => facts(part));
  }

  return { element, show, forget: () => (shown = null) };
}
