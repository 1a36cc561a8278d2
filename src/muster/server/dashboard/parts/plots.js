// Plots of what was used against what was granted. A point is a time, and then those two for each resource.

import { h } from "../vendor/preact.js";
import { RESOURCES, amount, duration } from "./words.js";

const [WIDTH, HEIGHT] = [300, 80];

export const usedAndGranted = (point, resource) => point.slice(1 + 2 * Object.keys(RESOURCES).indexOf(resource)).slice(0, 2);

// With `total`, each plot's top is all that the cluster has.
export function plots(points, total = {}) {
  const hasAny = (name) => total[name] || points.some((point) => usedAndGranted(point, name).some(Boolean));
  return h("div", { class: "plots" }, Object.keys(RESOURCES).filter(hasAny).map((name) => plot(name, points, total[name] ?? 0)));
}

function plot(resource, points, total) {
  const [began, ended] = [points[0][0], points.at(-1)[0]];
  const pairs = points.map((point) => usedAndGranted(point, resource));
  const top = Math.max(total, ...pairs.flat());
  const xs = ended > began ? points.map(([at]) => (WIDTH * (at - began)) / (ended - began)) : [0, WIDTH];
  const line = (which) => xs.map((x, n) => `${x},${HEIGHT * (1 - (pairs[n] ?? pairs[0])[which] / top)}`).join(" ");
  const [used, granted] = pairs.at(-1).map((value) => amount(resource, value));
  const words = pairs.at(-1)[1] ? `${used} used of ${granted} granted` : `${used} used, with none granted`;
  const time = (at) => new Date(1000 * at).toLocaleTimeString("sv");
  return h("figure", { key: resource },
    h("figcaption", null, h("b", null, RESOURCES[resource]), ` ${words}`),
    h("svg", { viewBox: `0 -2 ${WIDTH} ${HEIGHT + 2}`, preserveAspectRatio: "none", role: "img", "aria-label": `${RESOURCES[resource]} over time` },
      h("polygon", { class: "used", points: `0,${HEIGHT} ${line(0)} ${WIDTH},${HEIGHT}` }),
      h("polyline", { class: "granted", points: line(1) })),
    h("small", null, `${duration(ended - began)} to ${time(ended)}. The top is ${amount(resource, top)}, and the dashes are what was granted.`));
}
