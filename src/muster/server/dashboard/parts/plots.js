// Plots of what was used against what was granted. A point is a time, and then those two for each resource.

import { h } from "../vendor/preact.js";
import { RESOURCES, amount, duration } from "./words.js";

const [WIDTH, HEIGHT] = [300, 80];

const usedAndGranted = (point, resource) => point.slice(1 + 2 * Object.keys(RESOURCES).indexOf(resource)).slice(0, 2);

// Such as "1.5 of 4". A GPU whose load is not measured must not pass for an idle one.
export function useInWords(point, resource) {
  const [used, granted] = usedAndGranted(point, resource);
  const unmeasured = resource === "gpu" ? granted - point.at(-1) : 0;
  if (!granted) return `${amount(resource, used)} used, with none granted`;
  if (unmeasured > granted - 0.001) return `${amount(resource, granted)} granted, with no load measured`;
  return `${amount(resource, used)} used of ${amount(resource, granted)} granted${unmeasured > 0.001 ? `, with ${amount(resource, unmeasured)} not measured` : ""}`;
}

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
  const time = (at) => new Date(1000 * at).toLocaleTimeString("sv");
  return h("figure", { key: resource },
    h("figcaption", null, h("b", null, RESOURCES[resource]), ` ${useInWords(points.at(-1), resource)}`),
    h("svg", { viewBox: `0 -2 ${WIDTH} ${HEIGHT + 2}`, preserveAspectRatio: "none", role: "img", "aria-label": `${RESOURCES[resource]} over time` },
      h("polygon", { class: "used", points: `0,${HEIGHT} ${line(0)} ${WIDTH},${HEIGHT}` }),
      h("polyline", { class: "granted", points: line(1) })),
    h("small", null, `From ${time(began)} to ${time(ended)} (${duration(ended - began)}). The top is ${amount(resource, top)}, and the dashes are what was granted.`));
}
