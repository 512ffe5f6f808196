// The editor page: runs scripts of both dialects, and shows each statement's result.

import { frames } from "./api.js";
import { mayKeep, sidePanel } from "./browser.js";
import { codeArea } from "./code.js";
import { button, empty, fill, h, heading, problem, stored } from "./dom.js";
import { resultView } from "./results.js";

const MAX_RESULTS = 50;
const EXAMPLES = ["SHOW TOPICS;", "SHOW TABLES;", "SELECT * FROM system.kafka_tables;"];
const TOO_LONG = {
  message: "The result is too long for a browser, so the script was stopped.",
  hint: "Add a LIMIT, or save all of it with: tailrace sql --output csv",
};

export function editorPage() {
  const code = codeArea({
    onrun: run,
    onedit: (sql) => stored.set("draft", mayKeep(sql) ? sql : ""),
  });
  const side = sidePanel(code);
  const stop = button("", "Stop", () => running?.abort(), { disabled: true });
  const busy = h("span.state", { "data-state": "running", hidden: true }, "running");
  const [trouble, results] = [h("div"), h("div.stack")];
  const keys = h(
    "span.muted.grow",
    {},
    h("kbd", {}, "Ctrl"),
    " ",
    h("kbd", {}, "Enter"),
    " runs the selection, or everything. ",
    h("kbd", {}, "Esc"),
    " stops.",
  );
  const element = h(
    "section.page",
    {},
    heading("Editor", "ksqlDB and ClickHouse SQL, side by side. The node tells them apart."),
    h(
      "div.split",
      {},
      side.element,
      h(
        "div.stack",
        {},
        h(
          "div.panel",
          {},
          code.element,
          trouble,
          h("footer", {}, button(".primary", "Run", run), stop, busy, keys),
        ),
        results,
      ),
    ),
  );
  let session;
  let running = null;
  // The focus may be anywhere, or nowhere once its button has been redrawn.
  addEventListener(
    "keydown",
    (event) => event.key === "Escape" && !element.hidden && running?.abort(),
  );

  async function run() {
    const { sql, mark } = code.script();
    if (!sql.trim()) return;
    running?.abort();
    const mine = (running = new AbortController());
    side.remember(sql);
    fill(trouble);
    fill(results);
    stop.disabled = false;
    busy.hidden = false;
    let result;
    let began = performance.now();
    try {
      for await (const frame of frames(sql, session, mine.signal)) {
        mine.signal.throwIfAborted();
        if (frame.type === "start") result = begin(frame, began);
        else if (frame.type === "rows" && !result.add(frame)) throw TOO_LONG;
        else if (frame.type === "end") {
          session = frame.session;
          result.end(frame.message);
          began = performance.now();
        }
      }
      result?.end("The node closed the connection.", "ended");
    } catch (error) {
      result?.end(null, mine.signal.aborted || error === TOO_LONG ? "stopped" : "failed");
      if (!mine.signal.aborted) report(error, mark);
    }
    mine.abort();
    if (running === mine) stop.disabled = busy.hidden = true;
    side.refresh();
  }

  function begin(frame, began) {
    const result = resultView(frame, began);
    results.append(result.element);
    if (results.children.length > MAX_RESULTS) results.firstChild.remove();
    return result;
  }

  function report({ message, hint, position }, mark) {
    const line = position && mark(position);
    fill(trouble, problem({ message: line ? `Line ${line}: ${message}` : message, hint }));
  }

  code.start(stored.get("draft", ""));
  const examples = EXAMPLES.map((sql) =>
    button(".small", h("code", {}, sql), () => {
      code.replace(sql);
      run();
    }),
  );
  fill(
    results,
    h(
      "div.panel",
      {},
      empty(
        "Results appear here",
        h(
          "p",
          {},
          "End a query on a stream with EMIT CHANGES to watch it live. To look around, try:",
        ),
        h("div.row", {}, examples),
      ),
    ),
  );

  return {
    element,
    show(parameters) {
      side.refresh();
      if (!parameters.has("sql")) return;
      // A link only fills the editor in. Running is always the user's own act.
      code.replace(parameters.get("sql"));
      history.replaceState(null, "", "#editor");
    },
  };
}
