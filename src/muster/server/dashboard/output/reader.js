// Reads an attempt's log, a little more each time that it is asked.

import { fetchModule, lines, query, route } from "../api.js";

const BYTES_A_LINE = 512; // The first read is bounded in bytes too, since a progress bar is one endless line.
const LINE_ENDS = [10, 13];

const bytesOf = (event) => Uint8Array.from(atob(event.data), (character) => character.charCodeAt(0));
const pathOf = ({ job_id, index, attempt_number }, more) => route`/v1/jobs/${job_id}/logs?` + query({ index, attempt: attempt_number, ...more });

export class Reader {
  #screen;
  #mostLines;
  #offset = null; // Of the next byte, once it is known.
  #mostBytes = null; // Set if the first read was cut to so many.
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
  // `mostBytes` is set if it is that limit, and not `mostLines`, which left the earlier ones out.
  async read(attempt) {
    if (this.#isDone) return this.#shown;
    this.#screen ??= new (await fetchModule("./output/screen.js")).Screen(this.#mostLines); // It is large, so no page waits for it.
    let [{ hasEarlier }, missing, isWhole, written] = [this.#shown, "", false, null];
    for await (const event of this.#offset === null ? this.#first(attempt) : lines(pathOf(attempt, { offset: this.#offset }))) {
      if (this.#isClosed) break;
      if (event.type === "output") {
        let bytes = bytesOf(event);
        const isCut = this.#offset === null && event.offset > 0;
        hasEarlier ||= isCut;
        this.#offset = event.offset + bytes.length;
        if (isCut && this.#mostBytes) bytes = fromNextLine(bytes);
        // A write takes a turn of the event loop, so only large ones are waited for.
        written = this.#screen.write(event.stream, bytes);
        if (bytes.length > 4096) await written;
      } else if (event.type === "gap" && event.end !== null) {
        if (this.#offset === null) continue; // It is before all that is shown.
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
    const { isFull } = this.#screen;
    this.#shown = { lines: shown, hasEarlier: hasEarlier || isFull, missing, mostLines: this.#mostLines, mostBytes: isFull ? null : this.#mostBytes };
    this.#isStale = false;
    return this.#shown;
  }

  // Yields the events of the log's end. A tail of no lines says how long the log is.
  async *#first(attempt) {
    const [events, mostBytes] = [[], this.#mostLines * BYTES_A_LINE];
    for await (const event of lines(pathOf(attempt, { tail: 0 }))) events.push(event);
    const length = events.find((event) => event.type === "output")?.offset;
    if (length === undefined) return yield* events; // There is none, or its node is away.
    this.#mostBytes = length > mostBytes ? mostBytes : null;
    yield* lines(pathOf(attempt, this.#mostBytes ? { offset: length - mostBytes } : { tail: this.#mostLines }));
  }
}

// Drops the broken line at the start, unless that is all there is.
function fromNextLine(bytes) {
  const end = bytes.findIndex((byte) => LINE_ENDS.includes(byte));
  return end < bytes.length - 2 ? bytes.subarray(end + 1) : bytes;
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
