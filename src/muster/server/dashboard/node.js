// One node: its NUMA nodes, cores and cards with who holds each, and its history.

import { action } from "./actions.js";
import { get, post, route } from "./api.js";
import { h } from "./dom.js";
import { RESOURCES, amount, badge, figure, gauges, heading, holdings, jobLink, number, quiet, section, size, span, table, when } from "./parts.js";

const COLOURS = 8;
const CHANGES_SHOWN = 30;

export async function load({ name }) {
  const paths = [route`/v1/nodes/${name}`, route`/v1/nodes/${name}/topology`, route`/v1/instances?node=${name}`, route`/v1/nodes/${name}/history`];
  const [node, zones, instances, history] = await Promise.all(paths.map(get));
  return { node, zones, instances: instances.items, history: history.items };
}

export function render({ node, zones, instances, history }, view) {
  const granted = Object.fromEntries(Object.entries(node.total).map(([name, total]) => [name, total - node.free[name]]));
  const jobs = [...new Set(instances.map((instance) => instance.job_id))];
  const colourOf = (instance) => jobs.indexOf(instance.job_id) % COLOURS;
  const loose = node.gpus.filter((gpu) => !zones.some((zone) => zone.id === gpu.numa_node));
  const changes = history.toReversed();
  return [
    heading(node.name, badge(node.connected || node.state === "unreachable" ? node.state : "disconnected"), node.scheduling !== "open" && badge(node.scheduling), view.me.role === "admin" && buttons(node, view)),
    h("div", null, [node.message, ...node.problems, node.enforcement.message].filter(Boolean).map((words) => h("p", { class: "note" }, words))),
    h("div", null, Object.keys(node.reserved).map((user) => quiet(`What is reserved for ${user} counts here as granted.`))),
    h("p", { class: "chips" }, [node.host, ...Object.entries(node.labels).map((pair) => pair.join("=")), ...node.taints].map((text) => h("code", null, text))),
    h("div", { class: "figures" }, gauges(node.total, granted), figure("Running", number(node.attempts))),
    section("Hardware",
      h("div", { class: "zones" },
        zones.map((zone) => h("div", { class: "zone" },
          h("h3", null, `NUMA node ${zone.id}`, h("small", null, size(zone.memory_bytes))),
          h("div", { class: "cores" }, zone.cores.map((threads) => core(threads, instances, colourOf))),
          node.gpus.filter((gpu) => gpu.numa_node === zone.id).map((gpu) => card(gpu, instances, colourOf)))),
        loose.length > 0 && h("div", { class: "zone" }, h("h3", null, "Cards"), loose.map((gpu) => card(gpu, instances, colourOf)))),
      quiet("A coloured core is held whole. Jobs with a share of CPU run on the rest.")),
    section("What it holds", table(instances, {
      Job: (instance) => [h("i", { class: "dot", "data-colour": colourOf(instance) }), jobLink(instance.job_id, `${instance.job}[${instance.index}]`)],
      Owner: (instance) => instance.owner,
      State: (instance) => badge(instance.state),
      Holds: holdings,
      Time: (instance) => span(instance.started_at),
      Message: (instance) => instance.message,
    }, "Nothing.", (instance) => instance.attempt_id)),
    section("History", table(view.state.allHistory ? changes : changes.slice(0, CHANGES_SHOWN), {
      Generation: (change) => number(change.generation),
      Time: (change) => when(change.time),
      Cause: (change) => change.cause,
      Change: (change) => change.message,
      "Free after": (change) => Object.keys(RESOURCES).filter((name) => node.total[name] && name in change.free)
        .map((name) => `${amount(name, change.free[name])} ${name}`).join(", "),
    }, "None."),
    !view.state.allHistory && changes.length > CHANGES_SHOWN && h("button", { onclick: () => view.change({ allHistory: true }) }, "Show all")),
  ];
}

function core(threads, instances, colourOf) {
  const holder = instances.find((instance) => instance.cpu_ids.includes(threads[0]));
  const title = `Threads ${threads.join(", ")}: ${holder ? `${holder.job}[${holder.index}]` : "shared"}`;
  return h("span", { class: "core", title, "data-colour": holder && colourOf(holder) }, String(threads[0]));
}

function card(gpu, instances, colourOf) {
  const holders = instances.flatMap((instance) => instance.gpus.filter((share) => share.uuid === gpu.uuid).map((share) => [instance, share.fraction]));
  return h("div", { class: "card" }, h("b", null, `GPU ${gpu.index}`), h("small", null, gpu.model),
    h("span", { class: "holders" }, gpu.problem || (holders.length ? holders.map(([instance, fraction]) =>
      h("span", { "data-colour": colourOf(instance) }, `${instance.job}[${instance.index}]`, fraction < 1 && ` ${Math.round(100 * fraction)}%`)) : "free")));
}

function buttons({ name, scheduling }, view) {
  const drain = (deadline) => post(route`/v1/nodes/${name}/drain`, { deadline: deadline.trim() || null });
  return h("span", { class: "controls" },
    scheduling !== "draining" && action(view, "Drain", `Drain ${name}? Its services move elsewhere, and its tasks may finish.`, drain,
      ["Stop what is left after", { placeholder: "no deadline, or such as 2h" }]),
    scheduling !== "open" && action(view, "Uncordon", `Open ${name} to new work?`, () => post(route`/v1/nodes/${name}/uncordon`)));
}
