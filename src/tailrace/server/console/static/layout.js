// Places a graph's nodes in columns, so that data flows from left to right.

export const needsAttention = (node) => node.state === "error" || node.state === "no view";

/** The sets of nodes that are connected, each in the order given, with those in trouble first. */
export function flows(nodes) {
  const roots = new Map(nodes.map((node) => [node.id, node.id]));
  const root = (id) => (roots.get(id) === id ? id : root(roots.get(id)));
  for (const node of nodes) for (const input of node.inputs) roots.set(root(node.id), root(input));
  const groups = new Map(nodes.map((node) => [root(node.id), []]));
  for (const node of nodes) groups.get(root(node.id)).push(node);
  const troubled = (flow) => flow.some(needsAttention);
  return [...groups.values()].sort((a, b) => troubled(b) - troubled(a) || b.length - a.length);
}

function columnsOf(flow) {
  const columns = new Map();
  for (const { id, inputs } of flow) {
    columns.set(id, Math.max(0, ...inputs.map((input) => (columns.get(input) ?? -1) + 1)));
  }
  // A node moves up to its nearest reader, which keeps edges short.
  for (const { id } of flow.toReversed()) {
    const readers = flow
      .filter((node) => node.inputs.includes(id))
      .map((node) => columns.get(node.id));
    if (readers.length) columns.set(id, Math.max(columns.get(id), Math.min(...readers) - 1));
  }
  return columns;
}

/** From id to {column, row}. Each node must come after its inputs. */
export function layout(nodes) {
  const places = new Map();
  let top = 0;
  for (const flow of flows(nodes)) {
    const columns = columnsOf(flow);
    const wanted = ({ inputs }) => {
      const rows = inputs.filter((id) => places.has(id)).map((id) => places.get(id).row);
      return rows.length ? rows.reduce((a, b) => a + b) / rows.length : Infinity;
    };
    let bottom = top;
    for (let column = 0; column <= Math.max(...columns.values()); column++) {
      const members = flow.filter((node) => columns.get(node.id) === column);
      let free = top;
      for (const node of members.sort((a, b) => wanted(a) - wanted(b) || 0)) {
        const row = Number.isFinite(wanted(node)) ? Math.max(free, wanted(node)) : free;
        places.set(node.id, { column, row });
        free = row + 1;
      }
      bottom = Math.max(bottom, free);
    }
    top = bottom + 0.1;
  }
  return places;
}
