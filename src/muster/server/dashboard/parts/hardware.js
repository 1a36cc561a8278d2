// A node's NUMA nodes, cores and cards, with who holds each.

import { h } from "../vendor/preact.js";
import { instanceLink } from "./layout.js";
import { size } from "./words.js";

const COLOURS = 8;

// Gives each job a colour, which it keeps whatever others come and go. `colours` remembers them.
export function assignColours(colours, jobIds) {
  const present = new Set(jobIds);
  for (const id of colours.keys()) if (!present.has(id)) colours.delete(id);
  for (const id of present) {
    if (colours.has(id)) continue;
    const [own, taken] = [parseInt(id.slice(-6), 16) || 0, new Set(colours.values())];
    const choices = Array.from({ length: COLOURS }, (_, n) => (own + n) % COLOURS);
    colours.set(id, choices.find((colour) => !taken.has(colour)) ?? choices[0]);
  }
}

export function hardware(node, zones, holders, colours) {
  const sharesOf = (gpu) => holders.flatMap((holder) => holder.gpus.filter((share) => share.uuid === gpu.uuid).map((share) => [holder, share.fraction]));
  // A reservation is for a number of cards, so any of those that nobody holds stand for it.
  const unheld = node.gpus.filter((gpu) => !gpu.problem && !sharesOf(gpu).length);
  const reserved = new Set(unheld.slice(Math.floor(node.free.gpu ?? 0)));
  const users = Object.keys(node.reserved).filter((user) => node.reserved[user].gpu);

  function core(threads) {
    const holder = holders.find((each) => each.cpu_ids.includes(threads[0]));
    const title = `Threads ${threads.join(", ")}: ${holder ? `${holder.job}[${holder.index}]` : "shared"}`;
    return h("span", { class: "core", title, "data-colour": colours.get(holder?.job_id) }, threads[0]);
  }

  function card(gpu) {
    const held = sharesOf(gpu).map(([holder, fraction]) =>
      h("span", { "data-colour": colours.get(holder.job_id) }, instanceLink(holder), fraction < 1 && ` ${Math.round(100 * fraction)}%`));
    const idle = users.length && reserved.has(gpu) ? `reserved for ${users.join(", ")}` : "free";
    return h("div", { class: "card", key: gpu.index }, h("b", null, `GPU ${gpu.index}`), h("small", null, gpu.model),
      h("span", { class: "holders" }, gpu.problem && h("span", { class: "error" }, gpu.problem), held.length ? held : !gpu.problem && idle));
  }

  const loose = node.gpus.filter((gpu) => !zones.some((zone) => zone.id === gpu.numa_node));
  return h("div", { class: "zones" },
    zones.map((zone) => h("div", { class: "zone" },
      h("h3", null, `NUMA node ${zone.id}`, h("small", null, size(zone.memory_bytes))),
      h("div", { class: "cores" }, zone.cores.map(core)),
      node.gpus.filter((gpu) => gpu.numa_node === zone.id).map(card))),
    loose.length > 0 && h("div", { class: "zone" }, h("h3", null, "GPUs"), loose.map(card)));
}
