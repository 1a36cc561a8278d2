// The cluster as a map, with a tile for each node.

import { get, route } from "./api.js";
import { h } from "./dom.js";
import { RESOURCES, counted, figure, gauges, heading, number, quiet } from "./parts.js";

const MOST_WITH_NAMES = 120;
const COLUMN = { cpu: 2, memory: 3, gpu: 4 };

export const load = () => get("/v1/overview");

export function render(cluster, view) {
  const { filter = "", by = cluster.total.gpu ? "gpu" : "cpu" } = view.state;
  const nodes = cluster.nodes.filter(([name, condition]) => name.includes(filter) || condition === filter);
  const troubled = cluster.nodes.filter(([, condition]) => condition !== "ready").length;
  const choose = (event) => view.change({ by: event.target.value });
  return [
    heading("Cluster", h("span", { class: "quiet" }, `generation ${number(cluster.generation)}`)),
    h("div", { class: "figures" },
      figure("Nodes", number(cluster.nodes.length), h("small", null, troubled ? `${number(troubled)} not ready` : "all ready")),
      gauges(cluster.total, cluster.granted, cluster.used),
      figure("Instances placed", number(cluster.attempts), h("small", null, `${counted(cluster.live_jobs, "job")} not finished`)),
      figure("Instances queued", number(cluster.queued_instances), h("small", null, `from ${counted(cluster.queued_jobs, "job")}`))),
    h("section", null,
      h("div", { class: "controls" },
        h("label", null, "Colour by", h("select", { onchange: choose },
          Object.entries(RESOURCES).map(([name, label]) => h("option", { value: name, selected: name === by }, label)))),
        h("label", null, "Find", h("input", {
          type: "search",
          placeholder: "name or condition",
          oninput: (event) => view.change({ filter: event.target.value.trim() }),
        })),
        legend()),
      nodes.length ? map(nodes, COLUMN[by], view)
        : quiet(filter ? "No node matches." : "No node has joined. Start one with `muster agent`.")),
  ];
}

function legend() {
  const swatch = (attributes) => h("i", { class: "tile", ...attributes });
  return h("span", { class: "legend", "aria-hidden": "true" },
    "free", [0, 1, 2, 3, 4, 5].map((level) => swatch({ "data-level": level })), "full",
    swatch({ "data-level": 0, "data-condition": "cordoned" }), "closed",
    swatch({ "data-condition": "unreachable" }), "away");
}

function map(nodes, column, view) {
  const named = nodes.length <= MOST_WITH_NAMES;
  const current = nodes.find(([name]) => name === view.state.current) ?? nodes[0];
  const tiles = nodes.map((node) => {
    const [name, condition] = node;
    const shares = Object.entries(COLUMN).filter(([, at]) => node[at] !== null);
    const words = `${name}: ${condition}, ${shares.map(([key, at]) => `${RESOURCES[key]} ${node[at]}%`).join(", ")}`;
    return h("a", {
      class: "tile",
      href: route`#/nodes/${name}`,
      title: words,
      tabindex: node === current ? 0 : -1,
      "data-name": name,
      "data-condition": condition,
      "data-level": node[column] === null ? "none" : Math.min(Math.ceil(node[column] / 20), 5),
    }, named && [h("b", null, name), h("span", null, condition !== "ready" ? condition : node[column] === null ? "none" : `${node[column]}%`)]);
  });
  const attributes = { class: named ? "map named" : "map", role: "group", "aria-label": "Nodes. Move with the arrow keys." };
  return h("div", null, h("div", { ...attributes, onkeydown: (event) => move(event, view) }, tiles),
    h("p", { class: "quiet", id: "caption" }, !named && tiles[nodes.indexOf(current)].title));
}

// The map is one stop for Tab, however many nodes it has.
function move(event, view) {
  const tiles = [...event.currentTarget.children];
  const at = tiles.indexOf(event.target);
  const width = getComputedStyle(event.currentTarget).gridTemplateColumns.split(" ").length;
  const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -width, ArrowDown: width, Home: -at, End: tiles.length - 1 - at };
  const next = tiles[at + steps[event.key]];
  if (event.altKey || !(event.key in steps)) return;
  event.preventDefault();
  if (!next) return;
  [event.target.tabIndex, next.tabIndex, view.state.current] = [-1, 0, next.dataset.name];
  next.focus();
  if (!next.firstChild) document.querySelector("#caption").textContent = next.title;
}
