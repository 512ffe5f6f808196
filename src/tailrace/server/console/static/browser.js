// The editor's side panel: the catalog of both dialects, and the history of scripts.

import { get } from "./api.js";
import { button, fill, h, problem, stored, update } from "./dom.js";
import { clipped, moment } from "./format.js";

const GROUPS = [
  ["ksql", "Streams and tables"],
  ["clickhouse", "Columnar tables"],
];
const MAX_HISTORY = 50;
const MAX_REMEMBERED = 20000;
// A setting of that name with a text after it, a login in an address, or a function that takes one.
const SECRET = new RegExp(
  [
    String.raw`(?<![a-z])(?:password|passphrase|secret|jaas|token|ssl[._]key)(?![a-z])[\w.]*\\?['"]?\s*[=:]?\s*\\?['"]`,
    String.raw`://\S*@`,
    String.raw`\b(?:postgresql|s3)\s*\(|\bIDENTIFIED\b`,
  ].join("|"),
  "i",
);

/** The browser's storage is no place for a password. */
export const mayKeep = (sql) => sql.length <= MAX_REMEMBERED && !SECRET.test(sql);

function entry(object, code) {
  const open = (text, ending) =>
    button(".small", text, () => code.replace(`SELECT * FROM ${object.sql_name} ${ending};`));
  const columns = object.columns.map((column) =>
    button(
      ".item",
      [h("span", {}, column.name), h("small", {}, column.type)],
      () => code.insert(column.sql_name),
      { title: column.type },
    ),
  );
  return h(
    "details",
    {},
    h(
      "summary",
      { title: object.name },
      h("span", {}, object.name),
      h("small", {}, object.kind.replace("MaterializedView", "View")),
    ),
    h(
      "div.row",
      {},
      open("Select", "LIMIT 100"),
      object.dialect === "ksql" && open("Watch", "EMIT CHANGES"),
    ),
    columns,
  );
}

export function sidePanel(code) {
  const filter = h("input", {
    type: "search",
    placeholder: "Filter",
    "aria-label": "Filter",
    oninput: draw,
  });
  const [catalog, past] = [h("div.list"), h("div.list", { hidden: true })];
  const tabs = [
    ["Catalog", catalog],
    ["History", past],
  ].map(([name, list]) =>
    button(
      "",
      name,
      (event) => {
        for (const tab of tabs) tab.ariaPressed = String(tab === event.currentTarget);
        for (const each of [catalog, past]) each.hidden = each !== list;
      },
      { "aria-pressed": String(list === catalog) },
    ),
  );
  let objects = [];
  // Other tabs add to it too, so it is read afresh each time.
  const history = () => stored.get("history", []);
  addEventListener("storage", draw);

  function draw() {
    const matches = (text) => text.toLowerCase().includes(filter.value.toLowerCase());
    const found = objects.filter(
      (object) => matches(object.name) || object.columns.some((c) => matches(c.name)),
    );
    const nothing = (advice) => h("p.muted.pad", {}, filter.value ? "Nothing matches." : advice);
    update(catalog, [found, !filter.value], () => [
      GROUPS.map(([dialect, title]) => {
        const members = found.filter((object) => object.dialect === dialect);
        return (
          members.length > 0 && [h("h3", {}, title), members.map((object) => entry(object, code))]
        );
      }),
      !found.length &&
        nothing([
          "No streams or tables yet. Create one, or ",
          h("a", { href: "#import" }, "import a topic"),
          ".",
        ]),
    ]);
    const scripts = history()
      .filter(({ sql }) => matches(sql))
      .map(({ sql, time }) =>
        button(
          ".item.script",
          [h("code", {}, clipped(sql, 140)), h("small", {}, moment(time))],
          () => code.replace(sql),
        ),
      );
    fill(
      past,
      scripts.length ? scripts : nothing("Scripts that you run are kept here, in this browser."),
    );
  }

  return {
    element: h(
      "aside.panel.side",
      { "aria-label": "Catalog and history" },
      h("div.segments", {}, tabs),
      filter,
      catalog,
      past,
    ),
    async refresh() {
      try {
        objects = await get("catalog");
        draw();
      } catch (error) {
        if (!objects.length) update(catalog, error.message, () => problem(error));
      }
    },
    remember(sql) {
      if (!mayKeep(sql)) return;
      const others = history().filter((old) => old.sql !== sql);
      stored.set("history", [{ sql, time: Date.now() }, ...others].slice(0, MAX_HISTORY));
      draw();
    },
  };
}
