// The dead letters page: what each source could not read and why, and a way to replay it.

import { get, post } from "./api.js";
import { button, empty, fill, h, heading, link, problem, scroller, turns, update } from "./dom.js";
import { clipped, compact, counted, message, moment, whole } from "./format.js";
import { forAdmins, live, watch } from "./live.js";

const PAGE = 50;

function letterView(letter, open) {
  const [raw, key] = [message(letter.raw), message(letter.key)];
  const facts = [
    `${letter.topic}, partition ${letter.partition}, offset ${letter.offset}`,
    key.form !== "null" && `key ${clipped(key.text, 200)}`,
    counted(letter.size, "byte") + (letter.size > 65536 ? " (the first 64 KiB are shown)" : ""),
    raw.form === "hex" && "in hexadecimal",
    counted(letter.attempts, "attempt"),
  ];
  return h(
    "details.letter",
    { open },
    h("summary", {}, h("span.reason", {}, letter.reason), h("time.muted", {}, moment(letter.time))),
    scroller("", "Raw message", h("pre.raw", {}, raw.text)),
    h("p.muted", {}, facts.filter(Boolean).join(" · ")),
  );
}

function advice({ source, replayable }) {
  if (!replayable)
    return "Only a HaKafka table or a view that still exists can replay. For a streaming query, produce the corrected messages to its source topic.";
  return [
    "Change ",
    h("a", { href: link("pipeline", { id: `table:${source}` }) }, "the definition"),
    " so that these fit, then replay. Those that land leave this list, and none lands twice.",
  ];
}

export function deadLettersPage() {
  const [list, header, letters, pager] = [
    h("nav.panel.side.list", { "aria-label": "Sources" }),
    h("div"),
    h("div"),
    h("footer"),
  ];
  const causes = h("dl.facts", { "aria-label": "Causes" });
  const outcome = h("div", { role: "status" });
  const content = h(
    "div.split",
    { hidden: true },
    list,
    h("div.panel", {}, header, causes, letters, pager),
  );
  const blank = h(
    "div.panel",
    { hidden: true },
    empty(
      "No dead letters",
      h(
        "p",
        {},
        "A message that cannot be read is kept here with the reason, while the rest keep flowing.",
      ),
      h("a.button", { href: "#pipeline" }, "See the pipeline"),
    ),
  );
  const element = h(
    "section.page",
    {},
    heading("Dead letters", "Messages that could not be read. None is lost."),
    outcome,
    blank,
    content,
  );
  const nextTurn = turns();
  let [wanted, skip, seen] = [null, 0, null];

  function discard(source) {
    async function confirmed() {
      const done = await post("dead-letters/discard", { source }).then(
        () => h("div.notice", {}, `Discarded the dead letters of ${source}.`),
        problem,
      );
      fill(outcome, done);
      load();
    }
    const question = h("div", {}, `Discard all the dead letters of ${source}, for good?`);
    const keep = button("", "Keep them", () => fill(outcome));
    fill(outcome, h("div.notice.warn", {}, question, keep, button("", "Discard", confirmed)));
    keep.focus();
  }

  async function replay(event, source) {
    const control = event.currentTarget;
    control.disabled = true;
    fill(outcome, h("div.notice", {}, `Replaying ${source}…`));
    try {
      const { landed, failed } = await post("dead-letters/replay", { source });
      fill(
        outcome,
        h(
          failed ? "div.notice.warn" : "div.notice.good",
          {},
          `Replayed ${source}: ${whole(landed)} landed, ${whole(failed)} failed again.`,
        ),
      );
    } catch (error) {
      fill(outcome, problem(error));
    }
    control.disabled = false;
    load();
  }

  function draw(sources, chosen, page) {
    [content.hidden, blank.hidden] = [!chosen, Boolean(chosen)];
    if (!chosen) return;
    const { source, count, replayable } = chosen;
    update(list, [sources, source], () => [
      h("h3", {}, "Sources"),
      sources.map((each) =>
        h(
          "a.item",
          {
            href: link("dead-letters", { source: each.source }),
            "aria-current": each === chosen && "true",
          },
          h("span", {}, each.source),
          h("span.count", {}, compact(each.count)),
        ),
      ),
    ]);
    update(header, [source, replayable, forAdmins()], () =>
      h(
        "header",
        {},
        h("div.grow", {}, h("h2", {}, source), h("p.muted", {}, advice(chosen))),
        button("", "Discard all", () => discard(source), forAdmins()),
        replayable &&
          button(".primary", "Replay all", (event) => replay(event, source), forAdmins()),
      ),
    );
    update(causes, chosen.causes, () =>
      chosen.causes.map(([cause, count]) => [h("dt", {}, whole(count)), h("dd", {}, cause)]),
    );
    update(letters, page, () => page.map((letter, at) => letterView(letter, at < 3)));
    const turn = (text, by, disabled) =>
      button(
        "",
        text,
        () => {
          // A second click may come before this button is redrawn.
          skip = Math.max(0, skip + by);
          load();
        },
        { disabled },
      );
    update(pager, [skip, count, page.length], () => [
      h(
        "span.muted.grow",
        {},
        `${whole(skip + 1)} to ${whole(skip + page.length)} of ${whole(count)}, newest first`,
      ),
      button("", "Refresh", () => load()),
      turn("Newer", -PAGE, !skip),
      turn("Older", PAGE, skip + PAGE >= count),
    ]);
  }

  async function load() {
    const current = nextTurn();
    try {
      const sources = await get("dead-letters/sources");
      const chosen = sources.find((each) => each.source === wanted) ?? sources[0];
      wanted = chosen?.source;
      if (skip >= chosen?.count) skip = 0;
      const page = chosen && (await get("dead-letters", { source: chosen.source, skip }));
      if (current()) draw(sources, chosen, page);
    } catch (error) {
      if (current() && !live.error) fill(outcome, problem(error));
    }
  }

  // New letters load by themselves only into an empty page, so that none moves while it is read.
  watch(() => {
    const now = JSON.stringify([Boolean(live.error), live.parts?.map((part) => part.dead_letters)]);
    if (!element.hidden && (seen === null || (now !== seen && content.hidden))) load();
    seen = now;
  });
  return {
    element,
    show(parameters) {
      [wanted, skip] = [parameters.get("source") ?? wanted, 0];
      fill(outcome);
      load();
    },
  };
}
