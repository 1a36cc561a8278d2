// Turns a program's bytes into styled lines of text, as a terminal would. xterm.js is the terminal.
// It only emulates: the page draws the lines as text, so nothing in them is a link or can act.

import { Terminal } from "../vendor/xterm-headless.js";

const [COLUMNS, ROWS] = [240, 50];

export class Screen {
  #terminal;

  constructor(mostLines) {
    this.#terminal = new Terminal({ cols: COLUMNS, rows: ROWS, scrollback: mostLines, convertEol: true, allowProposedApi: true, logLevel: "off" });
  }

  write(bytes) {
    return new Promise((resolve) => this.#terminal.write(bytes, resolve));
  }

  // Whether earlier lines may have been dropped to make room.
  get isFull() {
    return this.#terminal.buffer.active.length >= this.#terminal.options.scrollback + ROWS;
  }

  // Each line is a list of runs, and each run has `text` and `style`. Wrapped rows are joined again.
  lines() {
    const [buffer, lines] = [this.#terminal.buffer.active, []];
    const cell = buffer.getNullCell();
    for (let y = 0; y < buffer.length; y++) {
      const row = buffer.getLine(y);
      const runs = runsOf(row, cell, !buffer.getLine(y + 1)?.isWrapped);
      if (row.isWrapped && lines.length) lines.at(-1).push(...runs);
      else lines.push(runs);
    }
    while (lines.at(-1)?.length === 0) lines.pop();
    return lines;
  }
}

function runsOf(row, cell, isLast) {
  const runs = [];
  let width = COLUMNS;
  while (isLast && width && !row.getCell(width - 1, cell).getCode()) width--;
  for (let x = 0, last; x < width; x++) {
    if (!row.getCell(x, cell).getWidth()) continue; // The second half of a wide character.
    const style = cell.isAttributeDefault() ? "" : styleOf(cell);
    if (style !== last?.style) runs.push((last = { text: "", style }));
    last.text += cell.getChars() || " ";
  }
  return runs;
}

function styleOf(cell) {
  let ink = colour(cell.isFgDefault(), cell.isFgRGB(), cell.getFgColor());
  let paper = colour(cell.isBgDefault(), cell.isBgRGB(), cell.getBgColor());
  if (cell.isInverse()) [ink, paper] = [paper ?? "var(--screen)", ink ?? "var(--screen-text)"];
  return [
    ink && `color:${ink}`,
    paper && `background:${paper}`,
    cell.isBold() && "font-weight:bold",
    cell.isDim() && "opacity:0.7",
    cell.isItalic() && "font-style:italic",
    cell.isUnderline() && "text-decoration:underline",
  ].filter(Boolean).join(";");
}

// After the 16 named colours come a cube of 6 x 6 x 6 and 24 greys.
function colour(isDefault, isRgb, code) {
  if (isDefault) return null;
  if (isRgb) return `#${code.toString(16).padStart(6, "0")}`;
  if (code < 16) return `var(--ansi-${code})`;
  const cube = [36, 6, 1].map((step) => Math.floor((code - 16) / step) % 6).map((level) => level && 55 + 40 * level);
  return `rgb(${code < 232 ? cube : Array(3).fill(8 + 10 * (code - 232))})`;
}
