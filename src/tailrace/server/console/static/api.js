// Calls the node's public API. Whatever fails throws an error with a `message`, and often a `hint`.

const failure = (fields) => Object.assign(new Error(), fields);
const unreachable = () =>
  failure({
    message: "The node is not answering.",
    hint: "Check that it is running, then try again.",
  });

function keepDigits(_, value, { source } = {}) {
  return typeof value === "number" && source && source !== String(value)
    ? JSON.rawJSON(source)
    : value;
}

/** Large integers and decimals keep every digit, where the browser can do that. */
export const parseExactly = (text) => JSON.parse(text, keepDigits);

async function request(path, body, signal) {
  const headers = { "content-type": "application/json" };
  const posting = body && { method: "POST", headers, body: JSON.stringify(body) };
  let response;
  try {
    response = await fetch(`${location.origin}/api/v1/${path}`, { signal, ...posting });
  } catch {
    throw unreachable();
  }
  if (response.ok) return response;
  const { status } = response;
  const refusal = await response.json().catch(() => ({}));
  throw failure({ message: `The node answered with HTTP status ${status}.`, ...refusal, status });
}

export async function get(path, parameters = {}) {
  const address = `${path}?${new URLSearchParams(parameters)}`;
  return (await request(address, null, AbortSignal.timeout(15000))).json();
}

export const post = async (path, body, parse = JSON.parse) =>
  parse(await (await request(path, body)).text());

/** Yields a script's frames as they arrive. Aborting `signal` cancels its running statement. */
export async function* frames(sql, session, signal) {
  const response = await request("sql", { sql, session }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => Promise.reject(unreachable()));
    if (done) return;
    const lines = value.split("\n");
    lines[0] = pending + lines[0];
    pending = lines.pop();
    for (const line of lines) {
      const frame = parseExactly(line);
      if (frame.type === "error") throw failure(frame);
      yield frame;
    }
  }
}

export async function execute(sql) {
  for await (const _ of frames(sql));
}
