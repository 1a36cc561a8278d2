// Numbers, sizes and states, in words.

export const RESOURCES = { cpu: "CPU", memory: "Memory", gpu: "GPUs" };
// What the pages call each of a node's conditions.
export const CONDITIONS = { ready: "ready", cordoned: "closed", draining: "draining", disconnected: "away", unreachable: "away" };

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 2 });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(Math.abs(bytes), 1)) / 10), 5);
  return `${+(bytes / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

export const amount = (resource, value) => (["memory", "disk"].includes(resource) ? size(value) : number(value));

export function duration(seconds) {
  const [unit, length] = [["d", 86400], ["h", 3600], ["m", 60]].find(([, n]) => seconds >= 2 * n) ?? ["s", 1];
  return `${Math.round(Math.max(seconds, 0) / length)}${unit}`;
}

export const span = (from, to) => (from ? duration(((to ? Date.parse(to) : Date.now()) - Date.parse(from)) / 1000) : "");

// Such as "0-23, 48-71".
export function ranges(ids) {
  const runs = [];
  for (const id of ids.toSorted((a, b) => a - b)) {
    if (runs.at(-1)?.[1] === id - 1) runs.at(-1)[1] = id;
    else runs.push([id, id]);
  }
  return runs.map(([first, last]) => (first === last ? first : `${first}-${last}`)).join(", ");
}

export function tally(job) {
  if (job.schedule) return "on a schedule";
  if (job.kind === "service") return `${number(job.healthy)}/${number(job.count)} healthy`;
  const more = ["failed", "running", "stopped"].filter((key) => job[key]).map((key) => `, ${number(job[key])} ${key}`);
  return `${number(job.succeeded)}/${number(job.count)} succeeded${more.join("")}`;
}

export function holdings(instance) {
  return [
    instance.cpu_ids.length ? `threads ${ranges(instance.cpu_ids)}` : instance.cpu && `${number(instance.cpu)} CPU`,
    instance.memory_bytes && size(instance.memory_bytes),
    instance.gpus.length && `GPU ${instance.gpus.map((gpu) => gpu.index + (gpu.fraction < 1 ? ` (${gpu.fraction})` : "")).join(", ")}`,
    ...Object.entries(instance.ports).map(([name, port]) => `${name} ${port}`),
    ...instance.volumes.map((name) => `volume ${name}`),
  ].filter(Boolean).join(" · ");
}
