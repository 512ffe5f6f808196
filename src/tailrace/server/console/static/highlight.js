// Colours SQL of either dialect, and marks the place of an error in it.

import { h } from "./dom.js";

const KEYWORDS =
  `ALTER AND AS ASC BETWEEN BY CASE CHANGES CLUSTER CONSUME CREATE DATABASE DELETE DESC
  DESCRIBE DISTINCT DROP ELSE EMIT END ENGINE EXISTS EXPLAIN FINAL FROM FULL GROUP HAVING HOPPING IF IN
  INNER INSERT INTO IS JOIN KEY LEFT LIKE LIMIT MATERIALIZED MODIFY NOT NULL ON OR ORDER OUTER PARTITION
  PRIMARY PRINT REPLACE SELECT SET SETTINGS SHOW STREAM SYSTEM TABLE THEN TO TUMBLING UNION UNIQUE USE
  VALUES VIEW WHEN WHERE WINDOW WITH WITHIN`.split(/\s+/);
const TOKEN = new RegExp(
  [
    String.raw`(?<comment>--.*|/\*[^]*?(?:\*/|$))`,
    String.raw`(?<string>'(?:[^'\\]|\\[^])*'?)`,
    '(?<name>`[^`]*`?|"[^"]*"?)',
    String.raw`(?<number>\b\d+(?:\.\d+)?\b)`,
    String.raw`(?<keyword>\b(?:${KEYWORDS.join("|")})\b)`,
  ].join("|"),
  "gi",
);
const MAX_COLOURED = 50000;

function* tokens(text) {
  let end = 0;
  for (const match of text.slice(0, MAX_COLOURED).matchAll(TOKEN)) {
    yield [end, match.index, null];
    end = match.index + match[0].length;
    yield [match.index, end, Object.keys(match.groups).find((kind) => match.groups[kind])];
  }
  yield [end, text.length, null];
}

/** `error` is a range of offsets, or null. */
export function highlight(text, error = null) {
  const all = [...tokens(text)];
  const between = (from, to) =>
    all.map(([start, end, kind]) => {
      const piece = text.slice(Math.max(start, from), Math.min(end, to));
      return piece && kind ? h(`span.${kind}`, {}, piece) : piece;
    });
  if (!error) return between(0, text.length);
  const { start, end } = error;
  return [between(0, start), h("mark", {}, between(start, end)), between(end, text.length)];
}

export const sqlBlock = (text) => h("pre.sql", {}, highlight(text));
