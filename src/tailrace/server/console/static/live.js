// Follows the node: who the user is, the pipeline, and each part's recent rate and lag.

import { get } from "./api.js";

const POLL_MS = 1000;
const HISTORY_SECONDS = 300;
// Counts rise a block at a time, and a block may take 7.5 s to fill.
const RATE_SECONDS = 10;

export const live = { node: null, parts: null, failing: [], error: null, history: new Map() };
const listeners = [];

export const watch = (listener) => listeners.push(listener);

function record(part, time) {
  const points = (live.history.get(part.id) ?? []).filter((p) => p.time > time - HISTORY_SECONDS);
  const { messages: count, stages = {} } = part;
  // A count that fell was reset by a restart, so the points before it give no rate.
  if (count < points.at(-1)?.count) for (const point of points) point.count = undefined;
  const known = points.filter((point) => point.count !== undefined);
  const since = known.findLast((point) => point.time <= time - RATE_SECONDS) ?? known[0];
  // Nothing was read during an outage, so the charts must not draw across it.
  if (live.error && points.length) points.push({ time, rate: NaN, lag: NaN });
  const slope = (now, then = 0) => Math.max(0, now - then) / (time - since.time);
  if (since && count !== undefined) {
    part.rate = slope(count, since.count);
    for (const [id, stage] of Object.entries(stages)) {
      stage.rate = slope(stage.rows, since.stages[id]?.rows);
      stage.read_rate = slope(stage.read, since.stages[id]?.read);
    }
  }
  return [...points, { time, count, stages, rate: part.rate, lag: part.lag_messages }];
}

async function read() {
  try {
    live.node ??= await get("node");
    const { time, nodes, failing } = await get("pipeline");
    live.history = new Map(nodes.map((part) => [part.id, record(part, time)]));
    Object.assign(live, { parts: nodes, failing, error: null });
  } catch (error) {
    Object.assign(live, { node: null, error });
  }
  for (const listener of listeners) listener();
}

export async function follow() {
  // A refused login is not tried again, since each try would open the browser's prompt.
  while (live.error?.status !== 401) {
    if (!document.hidden || !live.parts) await read();
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

/** The attributes of a control that only an admin may use. */
export const forAdmins = () =>
  live.node?.read_only ? { disabled: true, title: "Needs the admin role" } : {};
