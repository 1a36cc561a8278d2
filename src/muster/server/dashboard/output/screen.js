// Turns a program's bytes into styled lines of text, as a terminal would. xterm.js is the terminal.
// It only emulates: the page draws the lines as text, so nothing in them is a link or can act.

import { Terminal } from "../vendor/xterm-headless.js";
import { runsOf } from "./runs.js";

const [COLUMNS, ROWS] = [1000, 50]; // So wide that a progress bar never wraps.
const ALTERNATE_SCREENS = [47, 1047, 1049];

// Both streams of one attempt. They come through two pipes, so their exact order is lost, and on one
// terminal a progress bar would overwrite printed text. Each has its own, and lines are merged.
export class Screen {
  #streams = new Map();
  #mostLines;
  #writes = 0;

  constructor(mostLines) {
    this.#mostLines = mostLines;
  }

  write(name, bytes) {
    if (!this.#streams.has(name)) this.#streams.set(name, new Stream(name, this.#mostLines));
    return this.#streams.get(name).write(bytes, this.#writes++);
  }

  async drain() {
    await Promise.all([...this.#streams.keys()].map((name) => this.write(name, "")));
  }

  // Whether earlier lines have been dropped to make room.
  get isFull() {
    return [...this.#streams.values()].some((stream) => stream.isFull);
  }

  // Each line has a `key` that stays the same, and `runs`. Lines come in the order in which they ended.
  lines() {
    return [...this.#streams.values()].flatMap((stream) => stream.lines()).sort((a, b) => a.order - b.order);
  }
}

class Stream {
  isFull = false;
  #name;
  #terminal = new Terminal({
    cols: COLUMNS, rows: ROWS, scrollback: 1, convertEol: true, scrollOnEraseInDisplay: true, allowProposedApi: true, logLevel: "off",
  });
  #past = []; // The lines that have left the top of the screen, and so cannot change.
  #top = 0; // How many rows have.
  #endedBy = new Map(); // For a row on the screen, the number of the write that last left it.
  #pending = []; // The numbers of the writes that the terminal has yet to finish.

  constructor(name, mostLines) {
    this.#name = name;
    const [terminal, buffer] = [this.#terminal, this.#terminal.buffer.normal];
    terminal.onLineFeed(() => this.#endedBy.set(this.#top + buffer.cursorY - 1, this.#pending[0]));
    terminal.onScroll(() => {
      if (!buffer.baseY) return;
      this.#append(this.#past, buffer.baseY - 1, this.#top, this.#pending[0]);
      this.#endedBy.delete(this.#top++);
      if (this.#past.length > 1.1 * mostLines) [this.#past, this.isFull] = [this.#past.slice(-mostLines), true];
    });
    // A full-screen program must not hide what was printed before it.
    for (const final of "hl") terminal.parser.registerCsiHandler({ prefix: "?", final }, ([mode]) => ALTERNATE_SCREENS.includes(mode));
  }

  write(bytes, number) {
    this.#pending.push(number);
    return new Promise((resolve) => this.#terminal.write(bytes, () => resolve(this.#pending.shift())));
  }

  lines() {
    const [lines, { baseY }] = [[...this.#past], this.#terminal.buffer.normal];
    for (let y = 0; y < ROWS; y++) this.#append(lines, baseY + y, this.#top + y, Number.MAX_SAFE_INTEGER);
    while (lines.length > this.#past.length && !lines.at(-1).runs.some((run) => run.text.trim())) lines.pop();
    return lines;
  }

  // Adds the buffer's row `y`, which is row `number` of all time. A wrapped row joins the line before.
  #append(lines, y, number, orderIfUnended) {
    const buffer = this.#terminal.buffer.normal;
    const [row, last] = [buffer.getLine(y), lines.at(-1)];
    const runs = runsOf(row, buffer.getNullCell(), buffer.getLine(y + 1)?.isWrapped);
    if (row.isWrapped && last) lines[lines.length - 1] = { ...last, runs: [...last.runs, ...runs] };
    else lines.push({ key: `${this.#name} ${number}`, runs, order: Math.max(this.#endedBy.get(number) ?? orderIfUnended, last?.order ?? 0) });
  }
}
