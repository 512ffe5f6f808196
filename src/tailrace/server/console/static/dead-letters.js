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

/** Of a source's letters with this cause, or with null of all. */
const countOf = ({ count, causes }, cause) =>
  cause === null ? count : causes.find(([text]) => text === cause)?.[1];

const described = ({ source, cause }, mark = ".") =>
  cause === undefined
    ? `all the dead letters of ${source}${mark}`
    : `the dead letters of ${source} with this cause${mark}\n${cause}`;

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
  const causes = h("ul.causes", { "aria-label": "Causes" });
  const outcome = h("div", { role: "status", tabindex: -1 });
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
  let [wanted, cause, skip, seen] = [null, null, 0, null];

  /** The button that was pressed may be gone by now, so the focus moves to the outcome. */
  function report(notice) {
    fill(outcome, notice).focus();
  }

  function discard(event, group) {
    const control = event.currentTarget;
    async function confirmed() {
      const done = await post("dead-letters/discard", group).then(
        () => h("div.notice", {}, `Discarded ${described(group)}`),
        problem,
      );
      report(done);
      load();
    }
    const question = h("div", {}, `Discard, for good, ${described(group, "?")}`);
    const keep = button("", "Keep them", () => {
      fill(outcome);
      control.focus();
    });
    const answers = h("div.row", {}, keep, button("", "Discard", confirmed));
    fill(outcome, h("div.notice.warn", {}, question, answers));
    keep.focus();
  }

  async function replay(event, group) {
    const [control, { source }] = [event.currentTarget, group];
    control.disabled = true;
    report(h("div.notice", {}, `Replaying ${source}…`));
    try {
      const { landed, failed } = await post("dead-letters/replay", group);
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

  function causeView({ source, replayable }, [text, count]) {
    const group = { source, cause: text };
    const choose = () => {
      [cause, skip] = [cause === text ? null : text, 0];
      load();
    };
    const action = (verb, act) =>
      button(".small", verb, (event) => act(event, group), {
        "aria-label": `${verb} those with ${text}`,
        ...forAdmins(),
      });
    return h(
      "li",
      {},
      button(".item", [h("b", {}, whole(count)), h("span", {}, text)], choose, {
        title: "Show only these",
      }),
      h("div.row.tight", {}, action("Discard", discard), replayable && action("Replay", replay)),
    );
  }

  function draw(sources, chosen, page) {
    [content.hidden, blank.hidden] = [!chosen, Boolean(chosen)];
    if (!chosen) return;
    const { source, replayable } = chosen;
    const count = countOf(chosen, cause);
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
        button("", "Discard all", (event) => discard(event, { source }), forAdmins()),
        replayable &&
          button(".primary", "Replay all", (event) => replay(event, { source }), forAdmins()),
      ),
    );
    update(causes, [chosen, forAdmins()], () =>
      chosen.causes.map((each) => causeView(chosen, each)),
    );
    for (const [at, item] of causes.querySelectorAll(".item").entries())
      item.ariaPressed = String(chosen.causes[at][0] === cause);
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
      if (chosen && !countOf(chosen, cause)) cause = null;
      if (chosen && skip >= countOf(chosen, cause)) skip = 0;
      const asked = { source: wanted, skip, ...(cause !== null && { cause }) };
      const page = chosen && (await get("dead-letters", asked));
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
      [wanted, cause, skip] = [parameters.get("source") ?? wanted, null, 0];
      fill(outcome);
      load();
    },
  };
}
