// Calls to the server. Each has a time limit and soon gives its connection back, since a browser
// allows only six to one server, for all of its tabs together.

const PATIENCE_MS = 15000;

// The server answered, and said no.
export class Refusal extends Error {
  constructor(status, { reason, message }) {
    super(message);
    Object.assign(this, { status, reason });
  }
}

// A browser never asks again for a module that it once failed to fetch, so only a reload helps.
export const fetchModule = (path) => import(path).catch(() => {
  throw new Refusal(503, { message: "A part of the dashboard could not be fetched. Reload the page." });
});

// Every value in a route is one segment or one query value, whatever it holds.
export const route = (parts, ...values) =>
  parts.reduce((text, part, n) => text + encodeURIComponent(values[n - 1]) + part);

// A query of those values that are not empty.
export const query = (values) =>
  new URLSearchParams(Object.entries(values).filter(([, value]) => (value ?? "") !== "")).toString();

// `key` lets a change be sent again: the server acts on it once, and repeats its answer.
export async function open(path, { method = "GET", body, key, token, signal } = {}) {
  const response = await fetch(path, {
    method,
    signal: signal ?? AbortSignal.timeout(PATIENCE_MS),
    body: body && JSON.stringify(body),
    headers: { Authorization: `Bearer ${token ?? localStorage.getItem("session")}`, ...(key && { "Idempotency-Key": key }) },
    redirect: "manual",
    cache: "no-store",
  });
  if (response.type === "opaqueredirect") {
    throw new Refusal(307, { message: "This server no longer leads. Reload the page to go to the one that does." });
  }
  if (!response.ok) throw new Refusal(response.status, await response.json());
  return response;
}

export const get = async (path) => (await open(path)).json();
export const post = async (path, options) => (await open(path, { method: "POST", body: {}, ...options })).json();

// Yields the JSON lines of a long answer. The time limit starts again with each piece.
export async function* lines(path) {
  const stop = new AbortController();
  let timer;
  function renew() {
    clearTimeout(timer);
    timer = setTimeout(() => stop.abort(), PATIENCE_MS);
  }
  try {
    renew();
    const reader = (await open(path, { signal: stop.signal })).body.pipeThrough(new TextDecoderStream()).getReader();
    for (let chunk, rest = ""; !(chunk = await reader.read()).done; renew()) {
      const whole = (rest + chunk.value).split("\n");
      rest = whole.pop();
      yield* whole.filter(Boolean).map((line) => JSON.parse(line));
    }
  } finally {
    clearTimeout(timer);
    stop.abort();
  }
}
