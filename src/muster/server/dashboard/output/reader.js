// Reads an attempt's log, a little more each time that it is asked.

import { fetchModule, lines, query, route } from "../api.js";

const bytesOf = (event) => Uint8Array.from(atob(event.data), (character) => character.charCodeAt(0));
const pathOf = ({ job_id, index, attempt_number }, more) => route`/v1/jobs/${job_id}/logs?` + query({ index, attempt: attempt_number, ...more });

export class Reader {
  #screen;
  #mostLines;
  #offset = null; // Of the next byte, once it is known.
  #isDone = false;
  #isClosed = false;
  #isStale = false; // The screen has more than is shown.
  #shown = { lines: [], hasEarlier: false, missing: "" };

  constructor(mostLines) {
    this.#mostLines = mostLines;
  }

  close() {
    this.#isClosed = true;
  }

  // Returns the `lines` so far, whether the log `hasEarlier` ones, and why the rest is `missing`.
  async read(attempt) {
    if (this.#isDone) return this.#shown;
    this.#screen ??= new (await fetchModule("./output/screen.js")).Screen(this.#mostLines); // It is large, so no page waits for it.
    let [{ hasEarlier }, missing, isWhole, written] = [this.#shown, "", false, null];
    for await (const event of lines(pathOf(attempt, this.#offset === null ? { tail: this.#mostLines } : { offset: this.#offset }))) {
      if (this.#isClosed) break;
      if (event.type === "output") {
        const bytes = bytesOf(event);
        hasEarlier ||= this.#offset === null && event.offset > 0;
        this.#offset = event.offset + bytes.length;
        // A write takes a turn of the event loop, so only large ones are waited for.
        written = this.#screen.write(event.stream, bytes);
        if (bytes.length > 4096) await written;
      } else if (event.type === "gap" && event.end !== null) {
        written = this.#screen.write("gaps", `\x1b[7m ${event.message} \x1b[0m\n`);
        this.#offset = event.end;
      } else if (event.type === "gap") missing = event.message;
      this.#shown = { ...this.#shown, hasEarlier };
      this.#isStale ||= written !== null;
      isWhole = event.last;
    }
    await this.#screen.drain();
    this.#isDone = Boolean(attempt.finished_at && isWhole && !missing);
    const shown = this.#isStale ? this.#screen.lines() : this.#shown.lines;
    this.#shown = { lines: shown, hasEarlier: hasEarlier || this.#screen.isFull, missing, mostLines: this.#mostLines };
    this.#isStale = false;
    return this.#shown;
  }
}

// Saves all that the node has kept, byte for byte. If the rest cannot be read, it saves nothing.
export async function download(attempt) {
  const pieces = [];
  let isWhole = false;
  for await (const event of lines(pathOf(attempt))) {
    if (event.type === "output") pieces.push(bytesOf(event));
    if (event.type === "gap" && event.end === null) throw new Error(event.message);
    if (event.type === "gap") pieces.push(`\n(${event.message})\n`);
    isWhole = event.last;
  }
  if (!isWhole) throw new Error("the answer was cut short");
  const href = URL.createObjectURL(new Blob(pieces, { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: `${attempt.job}-${attempt.index}-${attempt.attempt_number}.log` }).click();
  URL.revokeObjectURL(href);
}
