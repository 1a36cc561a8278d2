// One node: its hardware with who holds what, its instances, and its history.

import { go } from "../address.js";
import { get, route } from "../api.js";
import { action } from "../parts/action.js";
import { assignColours, hardware } from "../parts/hardware.js";
import { badge, figure, gauges, heading, instanceLink, note, pageButton, quiet, section, table, when } from "../parts/layout.js";
import { CONDITIONS, RESOURCES, amount, holdings, number, span } from "../parts/words.js";
import { useRef } from "../vendor/preact-hooks.js";
import { h } from "../vendor/preact.js";

const PAGE_SIZE = 100;
const CHANGES_SHOWN = 30;

export async function load({ name, settings }) {
  const [node, zones, about, instances, history] = await Promise.all([
    route`/v1/nodes/${name}`,
    route`/v1/nodes/${name}/topology`,
    route`/v1/dashboard/nodes/${name}`,
    route`/v1/instances?node=${name}&limit=${PAGE_SIZE}&after=${settings.after ?? ""}`,
    route`/v1/nodes/${name}/history`,
  ].map(get));
  return { node, zones, ...about, instances, changes: history.items.toReversed() };
}

export function View({ data: { node, zones, tile, holders, instances, changes }, place: { settings }, me }) {
  const [, condition, cpu, memory, gpu] = tile;
  const colours = useRef(new Map()).current;
  assignColours(colours, holders.map((holder) => holder.job_id));
  const reservations = Object.entries(node.reserved).map(([user, amounts]) =>
    `Reserved for ${user}: ${Object.entries(amounts).map(([name, value]) => `${amount(name, value)} ${name}`).join(", ")}. This counts as taken.`);
  const chips = [node.host, ...Object.entries(node.labels).map((pair) => pair.join("=")), ...node.taints];
  return [
    heading(node.name, badge(CONDITIONS[condition]), node.gpus.some((card) => card.problem && !card.is_taken) && badge("faulty GPU"),
      me.role === "admin" && buttons(node)),
    h("div", null, [node.message, ...node.problems, node.enforcement.message, ...reservations].filter(Boolean).map((words) => note(words))),
    h("p", { class: "chips" }, chips.map((text) => h("code", null, text))),
    h("div", { class: "figures" },
      gauges({ cpu, memory, gpu }, node.total, (name) => `${amount(name, node.free[name])} free`),
      figure("Instances", number(node.attempts))),
    section("Hardware", hardware(node, zones, holders, colours), quiet("A coloured core is held whole. Jobs with a share of CPU run on the rest.")),
    section("What it holds", table(instances.items, {
      Job: (instance) => [colours.has(instance.job_id) && h("i", { class: "dot", "data-colour": colours.get(instance.job_id) }), instanceLink(instance)],
      Owner: (instance) => instance.owner,
      State: (instance) => badge(instance.state),
      Holds: holdings,
      Ran: (instance) => span(instance.started_at),
      Message: (instance) => instance.message,
    }, "Nothing.", (instance) => instance.attempt_id),
    (instances.next || settings.after) && h("p", { class: "controls" },
      pageButton("First", Boolean(settings.after), { after: "" }),
      `${number(instances.items.length)} of ${number(node.attempts + node.orphans)}`,
      pageButton("Next", Boolean(instances.next), { after: instances.next }))),
    section("History", table(settings.history ? changes : changes.slice(0, CHANGES_SHOWN), {
      Generation: (change) => number(change.generation),
      Time: (change) => when(change.time),
      Cause: (change) => change.cause,
      "Free after": (change) => Object.keys(RESOURCES).filter((name) => node.total[name] && name in change.free)
        .map((name) => `${amount(name, change.free[name])} ${name}`).join(", "),
      Message: (change) => change.message,
    }, "None."),
    !settings.history && changes.length > CHANGES_SHOWN && h("button", { onClick: () => go({ history: "all" }) }, "Show all")),
  ];
}

function buttons({ name, scheduling }) {
  const fields = [{ label: "Stop what is left after", name: "deadline", placeholder: "no deadline, or such as 2h" }, { label: "Reason", name: "reason" }];
  return h("span", { class: "controls" },
    scheduling !== "draining" && action("Drain", `Drain ${name}? Its services move elsewhere, and its tasks may finish.`, route`/v1/nodes/${name}/drain`, { fields }),
    scheduling !== "open" && action("Uncordon", `Open ${name} to new work?`, route`/v1/nodes/${name}/uncordon`));
}
