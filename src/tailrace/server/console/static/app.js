// The frame around the pages: routing, the theme, and what to do when the node is down.

import { deadLettersPage } from "./dead-letters.js";
import { button, fill, h, stored, update } from "./dom.js";
import { editorPage } from "./editor.js";
import { compact } from "./format.js";
import { follow, live, watch } from "./live.js";
import { pipelinePage } from "./pipeline.js";
import { wizardPage } from "./wizard.js";

// A page is made once and then hidden, so that a running query or a draft outlasts a look elsewhere.
const pages = new Map([
  ["pipeline", pipelinePage()],
  ["editor", editorPage()],
  ["import", wizardPage()],
  ["dead-letters", deadLettersPage()],
]);
const byId = (id) => document.getElementById(id);

function route(event) {
  const [name, query] = location.hash.slice(1).split("?");
  const current = pages.has(name) ? name : "pipeline";
  const page = pages.get(current);
  const arrives = page.element.hidden;
  for (const other of pages.values()) other.element.hidden = other !== page;
  for (const tab of document.querySelectorAll(".top nav a")) {
    tab.ariaCurrent = tab.hash === `#${current}` ? "page" : null;
  }
  const title = page.element.querySelector("h1");
  document.title = `${title.textContent} · Tailrace`;
  if (event && arrives) title.focus();
  page.show(new URLSearchParams(query));
}

function outage(error) {
  const advice =
    error.status === 401
      ? [
          h("div", {}, "Your login is no longer valid."),
          button("", "Log in", () => location.reload()),
        ]
      : h(
          "div",
          {},
          h("strong", {}, error.message),
          " What you see may be out of date. If the node has stopped, start it with ",
          h("code", {}, "tailrace serve"),
          ". This page reconnects by itself.",
        );
  return h("div.notice.bad", {}, advice);
}

const FAILURES = {
  kafka:
    "The node cannot reach Kafka. Queries and imports wait, and go on by themselves. Columnar tables can still be read.",
  commandRunner: "The node cannot apply the cluster's definitions. Its log says why.",
  storage: "A table's files are damaged, so reading it fails. The node's log names it.",
  membership: "Another node has taken this one's shard and replica name.",
};

function showStatus() {
  const { node, parts, error } = live;
  const failure = live.failing.map((check) => FAILURES[check]).find(Boolean);
  document.body.classList.toggle("offline", Boolean(error));
  update(byId("outage"), error?.message ?? failure ?? "", () =>
    error ? outage(error) : failure && h("div.notice.bad", {}, failure),
  );
  const role = node?.writes ? " (writer)" : node?.read_only ? " (read-only)" : "";
  fill(byId("identity"), node && `Shard ${node.shard} · ${node.replica} · ${node.user}${role}`);
  const dead = (parts ?? []).reduce((sum, part) => sum + (part.dead_letters ?? 0), 0);
  fill(byId("dead-count"), compact(dead)).hidden = !dead;
}

function setUpTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  let chosen = stored.get("theme", null);
  const isDark = () => (chosen ? chosen === "dark" : system.matches);
  const apply = () => {
    document.documentElement.style.colorScheme = chosen ?? "";
    fill(byId("theme"), isDark() ? "Light theme" : "Dark theme");
  };
  byId("theme").addEventListener("click", () => {
    chosen = isDark() ? "light" : "dark";
    stored.set("theme", chosen);
    apply();
  });
  system.addEventListener("change", apply);
  apply();
}

fill(
  document.querySelector("main"),
  [...pages.values()].map((page) => page.element),
);
setUpTheme();
addEventListener("hashchange", route);
route();
watch(showStatus);
follow();
