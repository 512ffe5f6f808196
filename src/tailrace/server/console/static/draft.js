// The import that is being prepared: all the wizard's state, which outlasts a reload of its tab.

import { storage } from "./dom.js";

const kept = storage(() => sessionStorage);

export const savedDraft = () => kept.get("import", null);
export const saveDraft = (draft) => kept.set("import", draft);

/** A column is an object, so its name can change while it stays a key and reads the same field. */
export function draftOf({ spec, samples, sampled, notes }) {
  const columns = spec.columns.map((column) => {
    const field = column.origin === "field" ? (column.field ?? column.name) : null;
    return { ...column, field, found: { ...column, field }, key: spec.keys.includes(column.name) };
  });
  const fields = columns.map((column) => column.field);
  return { step: 1, spec: { ...spec, columns }, fields, samples, sampled, notes };
}

/** For a topic with no messages to infer from. */
export function blankDraft(where, topic) {
  const columns = [{ name: "id", type: "Nullable(Int64)", origin: "field" }];
  const spec = { ...where, topic, table: topic, database: "default", format: "JSONEachRow" };
  const rest = { delimiter: ",", skip_unknown_fields: true, mode: "append", start: "earliest" };
  const draft = draftOf({ spec: { ...spec, ...rest, columns, keys: [] }, samples: [], notes: [] });
  // There is no field yet, so a column reads the one of its own name.
  draft.spec.columns[0].field = null;
  return draft;
}

export const isSameTopic = (a, b) =>
  ["cluster", "brokers", "topic"].every((key) => (a[key] ?? "") === (b[key] ?? ""));

/** Takes a new inference, and keeps whatever the user has changed in the old draft. */
export function withEdits(inference, old) {
  const draft = draftOf(inference);
  const { database, table, mode, start, columns } = old.spec;
  const carried = draft.spec.columns.map((column) => {
    const was = columns.find(
      ({ found }) => found?.field === column.field && found.origin === column.origin,
    );
    const type = was && was.type !== was.found.type ? was.type : column.type;
    return was ? { ...was, type, found: column.found } : column;
  });
  const added = columns.filter((column) => !column.found && column.origin !== "field");
  Object.assign(draft.spec, { database, table, mode, start, columns: [...carried, ...added] });
  return draft;
}

/** The spec as the node takes it. */
export function specOf({ spec, fields }) {
  const columns = spec.columns.map(({ key, found, repeats_key, ...column }) => ({
    ...column,
    field: column.field || null,
    repeats_key: found?.field === column.field ? repeats_key : null,
    // A dot leads into an object, unless the messages have a field with the dot in its name.
    nested: Boolean(column.field?.includes(".")) && !fields.includes(column.field),
  }));
  const keys = spec.columns.filter((column) => column.key && column.stored !== false);
  return { ...spec, columns, keys: keys.map((column) => column.name) };
}
