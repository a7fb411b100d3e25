// Requests to Ollama's routes. Every failure is an Error whose message can be shown as it is.

import { askForKey, currentKey } from "./key.js";

const BASE = new URL("../api/", location.href);
const CUT_OFF = "The connection to the server was lost before it had finished.";

/** With `quiet`, a missing key is an error rather than a question. */
export async function get(route, { quiet = false } = {}) {
  const response = await send(route, { cache: "no-store" }, quiet);
  return response.json().catch(() => {
    throw new Error(`The answer from ${response.url} is not JSON. A proxy may want you to sign in again.`);
  });
}

/** Yields a stream's lines, up to the one that `isLast` accepts. Aborting `signal` ends the work on the server. */
export async function* stream(route, body, signal, isLast) {
  const headers = { "Content-Type": "application/json" };
  const response = await send(route, { method: "POST", headers, body: JSON.stringify(body), signal });
  let finished = false;
  for await (const line of lines(response)) {
    if (line.error) throw new Error(line.error);
    finished = isLast(line);
    yield line;
  }
  if (!finished) throw new Error(CUT_OFF);
}

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  try {
    for (let read = await reader.read(); !read.done; read = await reader.read()) {
      const whole = (rest + read.value).split("\n");
      rest = whole.pop();
      for (const line of whole.filter(Boolean)) yield JSON.parse(line);
    }
  } catch (cause) {
    throw new Error(CUT_OFF, { cause });
  } finally {
    reader.cancel().catch(() => {});
  }
}

async function send(route, request, quiet = false) {
  for (;;) {
    const key = currentKey();
    const headers = { ...request.headers, ...(key && { Authorization: `Bearer ${key}` }) };
    const response = await fetch(new URL(route, BASE), { ...request, headers }).catch((cause) => {
      throw new Error("The server cannot be reached. Check that ollama-native serve is running.", { cause });
    });
    if (response.ok) return response;
    // Another request may have been given a key while this one was on its way.
    const again = response.status === 401 && !quiet && ((currentKey() && currentKey() !== key) || (await askForKey()));
    if (!again) throw new Error(await refusal(response));
  }
}

async function refusal(response) {
  if (response.status === 401) return "This server needs a key.";
  const said = await response.json().catch(() => null);
  if (typeof said?.error === "string") return said.error;
  if (response.status === 403) {
    return `The server refuses requests from ${location.origin}. Add that address to its OLLAMA_ORIGINS.`;
  }
  return `The server, or a proxy before it, answered ${response.status} ${response.statusText}`.trim() + ".";
}
