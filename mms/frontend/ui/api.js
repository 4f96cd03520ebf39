// Calls to the server. Paths are relative to the page, so that it works under a proxy's prefix.

const TOKEN = "mms-token";
const READ_TIMEOUT_MS = 10_000;

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const UNREACHABLE = "The server cannot be reached.";

export const keepToken = (token) => sessionStorage.setItem(TOKEN, token);

/** A management call. It throws a Refusal for an error status, and an Error for no answer. */
export async function call(method, path, fields) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = {};
  // A header holds bytes, and the server compares those of UTF-8.
  if (token) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`;
  if (fields) headers["Content-Type"] = "application/json";
  const signal = method === "GET" ? AbortSignal.timeout(READ_TIMEOUT_MS) : null;
  const options = { method, headers, signal, cache: "no-store", body: JSON.stringify(fields) };
  const reply = await fetch(path, options).catch((cause) => {
    throw new Error(UNREACHABLE, { cause });
  });
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => ({}));
  throw new Refusal(body.error ?? `The reply had status ${reply.status}.`, reply.status);
}

export async function read(path, query = {}) {
  return (await call("GET", `${path}?${new URLSearchParams(query)}`)).json();
}
