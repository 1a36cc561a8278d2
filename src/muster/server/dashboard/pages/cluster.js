// The cluster as a map, with a tile for each node.

import { go } from "../address.js";
import { get, route } from "../api.js";
import { Setting, choice, figure, gauges, heading, quiet } from "../parts/layout.js";
import { CONDITIONS, RESOURCES, amount, counted, number } from "../parts/words.js";
import { useState } from "../vendor/preact-hooks.js";
import { h } from "../vendor/preact.js";

const MOST_WITH_NAMES = 120;
const FAULTY = "faulty GPU";

export const load = () => get("/v1/overview");

export function View({ data: cluster, place: { settings } }) {
  const by = Object.hasOwn(RESOURCES, settings.by) ? settings.by : cluster.total.gpu ? "gpu" : "cpu";
  const faulty = new Set(cluster.faulty);
  const nodes = cluster.nodes.map(([name, condition, cpu, memory, gpu]) => ({
    name, condition, cpu, memory, gpu,
    troubles: [condition !== "ready" && CONDITIONS[condition], faulty.has(name) && FAULTY].filter(Boolean),
  }));
  const found = settings.find ? nodes.filter((node) => matches(node, settings.find.toLowerCase(), by)) : nodes;
  const troubles = Object.entries(Object.groupBy(nodes.flatMap((node) => node.troubles), String))
    .map(([word, each]) => `${number(each.length)} ${word === FAULTY ? `with a ${word}` : word}`);
  const describe = (name) => ["granted", "reserved", "used"].filter((key) => key === "granted" || cluster[key][name])
    .map((key) => `${amount(name, cluster[key][name])} ${key === "used" ? "busy on the hosts" : key}`).join(", ");
  return [
    heading("Cluster", h("span", { class: "quiet" }, `generation ${number(cluster.generation)}`)),
    h("div", { class: "figures" },
      figure("Nodes", number(nodes.length), h("small", null, troubles.length ? h("a", { href: "#/use" }, troubles.join(", ")) : nodes.length > 0 && "all ready")),
      gauges(cluster.percent, cluster.total, describe),
      figure("Instances placed", number(cluster.attempts), h("small", null, `${counted(cluster.live_jobs, "job")} not finished`)),
      figure("Instances queued", number(cluster.queued_instances), h("small", null, `from ${counted(cluster.queued_jobs, "job")}`))),
    h("section", null,
      h("div", { class: "controls" },
        choice("Colour by", by, Object.entries(RESOURCES), (resource) => go({ by: resource })),
        h(Setting, { label: "Find", name: "find", value: settings.find, placeholder: "a name, away, closed, free…" }),
        legend()),
      found.length ? h(NodeMap, { nodes: found, by })
        : quiet(settings.find ? "No node matches." : "No node has joined. Start one with `muster agent`.")),
  ];
}

// By a part of its name, or the start of any word that the page or `muster nodes` has for it.
function matches(node, text, by) {
  const words = [...node.troubles, ...node.troubles.join(" ").toLowerCase().split(" "), node.condition, node.condition === "draining" && "closed"];
  if (node.condition === "ready") words.push("open", node[by] === 0 && "free", node[by] === 100 && "full");
  return node.name.toLowerCase().includes(text) || words.some((word) => word && word.toLowerCase().startsWith(text));
}

function legend() {
  const swatch = (attributes) => h("i", { class: "tile", "data-level": 0, ...attributes });
  return h("span", { class: "legend", "aria-hidden": "true" },
    "free", [0, 1, 2, 3, 4, 5].map((level) => swatch({ "data-level": level })), "full",
    swatch({ "data-condition": "cordoned" }), "closed",
    swatch({ "data-condition": "unreachable" }), "away",
    swatch({ "data-faulty": "" }), FAULTY);
}

function titleOf(node) {
  const shares = Object.entries(RESOURCES).filter(([key]) => node[key] !== null).map(([key, label]) => `${label} ${node[key]}%`);
  return `${node.name}: ${[...(node.troubles.length ? node.troubles : ["ready"]), ...shares].join(", ")}`;
}

// The map is one stop for Tab, however many nodes it has.
function NodeMap({ nodes, by }) {
  const [focused, setFocused] = useState();
  const hasNames = nodes.length <= MOST_WITH_NAMES;
  const current = nodes.find((node) => node.name === focused) ?? nodes[0];
  const tile = (node) => h("a", {
    key: node.name,
    class: "tile",
    href: route`#/nodes/${node.name}`,
    title: titleOf(node),
    tabIndex: node === current ? 0 : -1,
    "data-name": node.name,
    "data-condition": node.condition,
    "data-faulty": node.troubles.includes(FAULTY) ? "" : null,
    "data-level": node[by] === null ? "none" : Math.min(Math.ceil(node[by] / 20), 5),
  }, hasNames && [h("b", null, node.name), h("span", null, [node[by] === null ? "none" : `${node[by]}%`, ...node.troubles].join(", "))]);
  return h("div", null,
    h("div", {
      class: hasNames ? "map named" : "map",
      role: "group",
      "aria-label": "Nodes. Move with the arrow keys.",
      onKeyDown: move,
      onFocusIn: (event) => setFocused(event.target.dataset.name),
    }, nodes.map(tile)),
    !hasNames && h("p", { class: "quiet", id: "caption" }, titleOf(current)));
}

function move(event) {
  const tiles = [...event.currentTarget.children];
  const at = tiles.indexOf(event.target);
  const width = getComputedStyle(event.currentTarget).gridTemplateColumns.split(" ").length;
  const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -width, ArrowDown: width, Home: -at, End: tiles.length - 1 - at };
  if (event.altKey || !(event.key in steps)) return;
  event.preventDefault();
  tiles[at + steps[event.key]]?.focus();
}
