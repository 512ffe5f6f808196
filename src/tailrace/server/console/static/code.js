// A text area for SQL. A coloured copy lies under its transparent text, and carries the error mark.

import { fill, h } from "./dom.js";
import { highlight } from "./highlight.js";

const MAX_TYPED_LINES = 30;

/** The node counts lines and columns from 1, in code points. */
function rangeOf(text, { line, column, length }) {
  const lines = text.split("\n");
  const before = lines.slice(0, line - 1).reduce((sum, each) => sum + each.length + 1, 0);
  const characters = [...(lines[line - 1] ?? "")];
  const offset = (count) => before + characters.slice(0, count).join("").length;
  const [start, end] = [offset(column - 1), offset(column - 1 + Math.max(1, length))];
  // An error at the end of the text marks its last character.
  const last = text.slice(0, end).trimEnd().length;
  return start < end ? { start, end } : { start: Math.max(0, last - 1), end: last };
}

export function codeArea({ onrun, onedit }) {
  const [copy, gutter] = [
    h("pre.sql", { "aria-hidden": "true" }),
    h("pre.gutter", { "aria-hidden": "true" }),
  ];
  const input = h("textarea", {
    "aria-label": "SQL",
    placeholder: "Write ksqlDB or ClickHouse SQL, or choose a table on the left.",
    spellcheck: "false",
    autocapitalize: "off",
    wrap: "off",
    oninput() {
      paint();
      onedit(input.value);
    },
    onscroll: align,
    onkeydown(event) {
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      if (!event.repeat) onrun();
    },
  });

  function align() {
    copy.style.translate = `${-input.scrollLeft}px ${-input.scrollTop}px`;
    gutter.style.translate = `0 ${-input.scrollTop}px`;
  }

  function paint(error = null) {
    fill(copy, highlight(input.value, error));
    fill(
      gutter,
      input.value
        .split("\n")
        .map((_, at) => at + 1)
        .join("\n"),
    );
    input.ariaInvalid = error ? "true" : null;
    align();
  }

  /** Edits as typing does, so that the browser can undo it. */
  function insert(text) {
    input.focus();
    // That redraws once for each line, so a long script goes in at once instead.
    const isShort = text.split("\n", MAX_TYPED_LINES).length < MAX_TYPED_LINES;
    if (isShort && document.execCommand("insertText", false, text)) return;
    input.setRangeText(text, input.selectionStart, input.selectionEnd, "end");
    input.dispatchEvent(new Event("input"));
  }

  return {
    element: h("div.code", {}, gutter, h("div", {}, copy, input)),
    insert,
    start(text) {
      input.value = text;
      paint();
    },
    replace(text) {
      input.select();
      insert(text);
    },
    /** The selection, or else everything, and a way to mark a position in that. */
    script() {
      const { value, selectionStart: from, selectionEnd: to } = input;
      const [offset, sql] = from < to ? [from, value.slice(from, to)] : [0, value];
      paint();
      function mark(position) {
        if (input.value !== value) return null;
        const range = rangeOf(sql, position);
        paint({ start: offset + range.start, end: offset + range.end });
        const line = value.slice(0, offset + range.start).split("\n").length;
        input.scrollTop = (line - 3) * parseFloat(getComputedStyle(input).lineHeight);
        return line;
      }
      return { sql, mark };
    },
  };
}
