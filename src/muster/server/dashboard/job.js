// One job: its instances, why they wait or went where they did, and its output.

import { action } from "./actions.js";
import { get, post, route } from "./api.js";
import { h } from "./dom.js";
import { logPane } from "./logs.js";
import { badge, counted, cursorOf, figure, heading, holdings, nodeLink, number, pager, quiet, section, span, table, tally, when } from "./parts.js";

const MOST_FOLLOWED = 20; // Of a larger job, one instance is followed at a time.

export async function load(view) {
  const { name, state: { index } } = view;
  const paths = [
    route`/v1/jobs/${name}`,
    route`/v1/instances?job=${name}&fold&limit=50&after=${cursorOf(view)}`,
    index === undefined ? route`/v1/jobs/${name}/why` : route`/v1/jobs/${name}/why?index=${index}`,
  ];
  const [job, instances, why] = await Promise.all(paths.map(get));
  return { job, instances, why };
}

export function render({ job, instances, why }, view) {
  const { index } = view.state;
  const isOurs = view.me.role === "admin" || (view.me.role === "user" && view.me.user === job.owner);
  const telling = why.find((answer) => answer.state === "failed")?.index ?? 0;
  const shown = index ?? (job.count > MOST_FOLLOWED ? telling : undefined);
  const only = shown !== undefined && h("p", { class: "controls" }, `Only index ${shown}. Choose another in the table.`,
    index !== undefined && h("button", { onclick: () => view.change({ index: undefined }) }, "Reset"));
  return [
    heading(job.name, badge(job.state), isOurs && !job.finished_at && buttons(job, view)),
    h("div", null, job.message && h("p", { class: "note" }, job.message)),
    h("div", { class: "figures" },
      figure("Instances", number(job.count), h("small", null, tally(job))),
      figure("Owner", job.owner, h("small", null, `${job.kind} ${job.id}`)),
      figure(job.finished_at ? "Took" : "Age", span(job.created_at, job.finished_at), h("small", null, when(job.created_at))),
      job.exit_code !== null && figure("Exit code", String(job.exit_code))),
    section("Instances", table(instances.items, {
      Index: (instance) => h("button", { class: "link", title: "Show its output and why", onclick: () => view.change({ index: instance.index }) },
        instance.index === instance.last_index ? String(instance.index) : `${instance.index}–${instance.last_index}`),
      State: (instance) => badge(instance.state),
      Attempt: (instance) => String(instance.attempt_number ?? ""),
      Node: (instance) => nodeLink(instance.node),
      Holds: holdings,
      Time: (instance) => span(instance.started_at, instance.finished_at),
      Message: (instance) => instance.message || (instance.healthy ? "healthy" : ""),
    }, "It has none."), pager(view, instances.next)),
    section("Output", h("div", null, only), isOurs ? logPane(job, shown, view) : quiet("Only its owner or an admin can read it.")),
    section("Why", why.length ? why.map(explanation) : quiet("It has no instances.")),
  ];
}

function explanation({ index, state, node, message, queue, refusal, nearest, decision }) {
  const list = (items) => h("ul", null, items.map((item) => h("li", null, item)));
  const holders = (miss) => miss.holders.length > 0 && `, held by ${miss.holders.map((holder) => `${holder.job} (${holder.owner})`).join(", ")}`;
  return h("div", { class: "why" },
    h("h3", null, `Index ${index} `, badge(state), node && [" on ", nodeLink(node)]),
    !refusal && message && h("p", null, message),
    queue && h("p", null, `Number ${number(queue.position)} in the queue. `,
      queue.reserved_nodes.length > 0 && `Room is reserved for it on ${counted(queue.reserved_nodes.length, "node")}. `,
      queue.expected_start && ["Expected to start by ", when(queue.expected_start), "."]),
    refusal && [
      h("p", null, refusal.never ? "No node would take it, even if empty:" : "No node can take it now:"),
      list(refusal.rules.length ? refusal.rules.map((rule) => rule.message) : [refusal.message]),
      nearest.length > 0 && h("p", null, "Nearest misses:"),
      list(nearest.flatMap((near) => near.misses.map((miss) => [nodeLink(near.node), " ", miss.message, holders(miss)]))),
    ],
    decision && [
      h("p", null, `Placed at generation ${number(decision.generation)}, when ${number(decision.feasible)} of ${counted(decision.nodes, "node")} could take it:`),
      list(decision.candidates.map((candidate) => [nodeLink(candidate.node), ` scored ${candidate.score}: `, candidate.parts.map((part) => part.message).join("; ")])),
    ]);
}

function buttons({ id, name, kind, count }, view) {
  return h("span", { class: "controls" },
    kind === "service" && action(view, "Scale", `How many instances should ${name} have?`,
      (wanted) => post(route`/v1/jobs/${id}/scale`, { count: wanted }), ["Count", { type: "number", min: 0, value: count, required: true }]),
    action(view, "Stop", `Stop ${name}? Its record and logs stay.`, () => post(route`/v1/jobs/${id}/stop`)));
}
