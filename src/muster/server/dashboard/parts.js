// What several pages show.

import { route } from "./api.js";
import { h } from "./dom.js";

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 2 });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(Math.abs(bytes), 1)) / 10), 5);
  return `${+(bytes / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

export const amount = (resource, value) => (["memory", "disk"].includes(resource) ? size(value) : number(value));
export const RESOURCES = { cpu: "CPU", memory: "Memory", gpu: "GPUs" };

export function span(from, to) {
  if (!from) return "";
  const seconds = Math.max(((to ? Date.parse(to) : Date.now()) - Date.parse(from)) / 1000, 0);
  const [unit, length] = [["d", 86400], ["h", 3600], ["m", 60]].find(([, n]) => seconds >= 2 * n) ?? ["s", 1];
  return `${Math.round(seconds / length)}${unit}`;
}

export const when = (time) => h("time", { datetime: time }, new Date(time).toLocaleString("sv"));
export const badge = (state) => h("span", { class: "badge", "data-state": state }, state);
export const jobLink = (id, name) => h("a", { href: route`#/jobs/${id}` }, name);
export const nodeLink = (name) => name && h("a", { href: route`#/nodes/${name}` }, name);
export const quiet = (...children) => h("p", { class: "quiet" }, children);
export const section = (title, ...children) => h("section", null, h("h2", null, title), children);
export const heading = (title, ...beside) => h("div", { class: "heading" }, h("h1", null, title), beside);

// `columns` maps each heading to what gives its cell. `keyOf` ties a row's focus to its subject.
export function table(items, columns, nothing, keyOf = () => null) {
  if (!items.length) return quiet(nothing);
  const cells = (item) => Object.values(columns).map((cell) => h("td", null, cell(item)));
  return h("div", { class: "scroll" }, h("table", null,
    h("thead", null, h("tr", null, Object.keys(columns).map((name) => h("th", { scope: "col" }, name)))),
    h("tbody", null, items.map((item) => h("tr", { "data-key": keyOf(item) }, cells(item))))));
}

export const figure = (label, value, ...more) =>
  h("div", { class: "figure" }, h("span", null, label), h("strong", null, value), more);

export function gauges(total, granted, used = {}) {
  return Object.entries(RESOURCES).filter(([name]) => total[name]).map(([name, label]) =>
    figure(`${label} granted`, `${Math.round((100 * granted[name]) / total[name])}%`,
      h("progress", { value: granted[name], max: total[name], "aria-label": `${label} granted` }),
      h("small", null, `${amount(name, granted[name])} of ${amount(name, total[name])}`,
        name in used && `, ${amount(name, used[name])} in use`)));
}

export function tally(job) {
  if (job.schedule) return "on a schedule";
  if (job.kind === "service") return `${number(job.healthy)}/${number(job.count)} healthy`;
  const more = ["failed", "running"].filter((key) => job[key]).map((key) => `, ${number(job[key])} ${key}`);
  return `${number(job.succeeded)}/${number(job.count)} succeeded${more.join("")}`;
}

export function holdings(instance) {
  return [
    instance.cpu_ids.length ? `threads ${instance.cpu_ids.join(",")}` : instance.cpu && `${number(instance.cpu)} CPU`,
    instance.memory_bytes && size(instance.memory_bytes),
    instance.gpus.length && `GPU ${instance.gpus.map((gpu) => gpu.index + (gpu.fraction < 1 ? ` (${gpu.fraction})` : ""))}`,
    ...Object.entries(instance.ports).map(([name, port]) => `${name} ${port}`),
    ...instance.volumes.map((name) => `volume ${name}`),
  ].filter(Boolean).join(" · ");
}

export const eventsTable = (events, nothing) => table(events.toReversed(), {
  Time: (event) => when(event.time),
  Kind: (event) => event.kind,
  Cause: (event) => event.cause,
  Of: (event) => (event.job_id ? jobLink(event.job_id, event.job) : nodeLink(event.node)),
  Message: (event) => event.message,
}, nothing, (event) => event.number);

// `view.cursors` is the way back: each is the `after` of a page.
export function pager(view, next) {
  const button = (label, enabled, change) => h("button", { disabled: !enabled, onclick: () => view.change(change) }, label);
  const cursors = view.state.cursors ?? [];
  return (next || cursors.length > 0) && h("p", { class: "controls" },
    button("Previous", cursors.length > 0, { cursors: cursors.slice(0, -1) }),
    button("Next", next, { cursors: [...cursors, next] }));
}

export const cursorOf = (view) => view.state.cursors?.at(-1) ?? "";
