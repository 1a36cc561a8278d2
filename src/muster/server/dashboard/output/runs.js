// Turns one row of the terminal into runs of text, each with its `text` and CSS `style`.

export function runsOf(row, cell, goesOn) {
  const runs = [];
  let width = goesOn ? row.length : Math.min(2 * row.translateToString(true).length, row.length);
  while (!goesOn && width && !row.getCell(width - 1, cell).getCode()) width--;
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
  // A program does not know the page's colours, so its own are kept readable on them.
  if (paper) ink ??= `oklch(from ${paper} clamp(0, (0.62 - l) * 1000, 1) 0 0)`;
  else if (ink && !ink.startsWith("var")) ink = `oklch(from ${ink} max(l, 0.6) c h)`;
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
