// A job's output as it is written.

import { Refusal, open, route } from "./api.js";
import { h } from "./dom.js";

const TAIL_LINES = 200;
const KEPT_CHARACTERS = 200000;
const RETRY_MS = 2000;

// The element is made once for each job and index, and refreshes leave it alone.
export function logPane(job, shown, view) {
  const key = `${job.id}/${shown}/${job.count > 1}`;
  const pane = h("pre", { class: "log", tabindex: 0, role: "log", "aria-label": "Output", "data-key": key, "data-keep": true });
  if (view.state.following?.key !== key) {
    view.state.following?.stop.abort();
    view.state.following = { key, stop: new AbortController() };
    const query = route`follow&tail=${TAIL_LINES}` + (shown === undefined ? "" : route`&index=${shown}`);
    const signal = AbortSignal.any([view.left, view.state.following.stop.signal]);
    follow(route`/v1/jobs/${job.id}/logs?` + query, pane, job.count > 1, signal);
  }
  return pane;
}

async function follow(path, pane, withIndex, signal) {
  while (!signal.aborted) {
    try {
      const response = await open(path, { signal });
      const write = writer(pane, withIndex);
      pane.replaceChildren();
      for await (const event of events(response)) {
        if (event.type === "output" || event.type === "gap") write(event);
        else if (event.last) return;
      }
    } catch (error) {
      if (error instanceof Refusal && error.status < 500) return pane.append(error.message);
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    yield* lines.filter(Boolean).map((line) => JSON.parse(line));
  }
}

function writer(pane, withIndex) {
  const decoders = new Map(); // A character may be split between two pieces.
  let [kept, midLine, isDue, wasAtEnd] = [0, null, false, true];
  return (event) => {
    const source = `${event.attempt_id} ${event.stream}`;
    if (!decoders.has(source)) decoders.set(source, new TextDecoder());
    const bytes = Uint8Array.from(atob(event.data ?? ""), (character) => character.charCodeAt(0));
    let text = event.type === "gap" ? `(${event.message})\n` : decoders.get(source).decode(bytes, { stream: true });
    text = text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").replace(/\r\n?/g, "\n").slice(-KEPT_CHARACTERS);
    if (!text) return;
    if (withIndex) {
      const prefix = `[${event.index}] `;
      text = (midLine === source ? "" : (midLine ? "\n" : "") + prefix) + text.replace(/\n(?!$)/g, `\n${prefix}`);
      midLine = text.endsWith("\n") ? null : source;
    }
    if (!isDue) {
      [isDue, wasAtEnd] = [true, pane.scrollHeight - pane.scrollTop - pane.clientHeight < 30];
      requestAnimationFrame(() => {
        isDue = false;
        if (wasAtEnd) pane.scrollTop = pane.scrollHeight;
      });
    }
    pane.append(h("span", { class: event.stream ?? "quiet" }, text));
    for (kept += text.length; kept > KEPT_CHARACTERS && pane.childNodes.length > 1; pane.firstChild.remove()) {
      kept -= pane.firstChild.textContent.length;
    }
  };
}
