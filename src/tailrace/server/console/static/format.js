// Spells numbers, times, values and raw messages for people, and results for spreadsheets.

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const CONTROLS = /[\x00-\x08\x0b\x0c\x0e-\x1f]/;
// A spreadsheet runs a cell that starts so as a formula.
const FORMULA = /^(?:[\t\r\n]|\s*[=+\-@＝＋－＠])/;
const INFINITE = /^-(?:inf|Infinity)$/;

export const compact = (number) => COMPACT.format(number);
export const whole = (number) => number.toLocaleString("en");
export const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
export const clock = (ms) => new Date(ms).toLocaleTimeString("en-GB");
export const moment = (ms) => new Date(ms).toLocaleString("sv");
export const clipped = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, count * 1.0005)) / 3));
  return `${compact(count / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function duration(seconds) {
  if (seconds < 10) return `${Number(seconds.toFixed(1))} s`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} d`;
}

/** A number that a double cannot spell exactly arrives as raw JSON. */
export const isNumber = (value) => typeof value === "number" || Boolean(JSON.isRawJSON?.(value));
export const textOf = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** Base64 as text, or as hexadecimal where it is not text. */
export function message(base64) {
  if (base64 === null) return { text: "null", form: "null" };
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  try {
    // A long message may have been cut inside a character.
    const decoder = new TextDecoder("utf-8", { fatal: true });
    const text = decoder.decode(bytes, { stream: bytes.length >= 65536 });
    if (!CONTROLS.test(text)) return { text, form: "text" };
  } catch {
    // It is not UTF-8.
  }
  const digits = Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0"));
  return { text: digits.join(" "), form: "hex" };
}

function csvField(value) {
  if (value === null) return "";
  const text = textOf(value);
  if (isNumber(value) || typeof value === "boolean" || INFINITE.test(text)) return text;
  return `"${FORMULA.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

/** The byte order mark tells Excel that it is UTF-8. */
export const csv = (rows) =>
  `\ufeff${rows.map((row) => `${row.map(csvField).join(",")}\r\n`).join("")}`;
