// Why an instance waits, or went where it did.

import { h } from "../vendor/preact.js";
import { badge, jobLink, nodeLink, when } from "./layout.js";
import { counted, number } from "./words.js";

const list = (items) => h("ul", null, items.map((item) => h("li", null, item)));
const holders = (miss) => miss.holders.map(({ job, owner }, n) => [n ? ", " : ", held by ", jobLink(`${owner}/${job}`, job), ` (${owner})`]);

export function explanation({ index, state, node, message, queue, refusal, nearest, decision, failed_alike: alike }) {
  // During an update an index has an attempt that runs, and waits for its next one.
  const subject = state === "pending" ? "it" : "its replacement";
  return h("div", { class: "why", key: index },
    h("h3", null, `Index ${index} `, badge(state), node && [" on ", nodeLink(node)]),
    decision && [
      h("p", null, `Placed at generation ${number(decision.generation)}, when ${number(decision.feasible)} of ${counted(decision.nodes, "node")} could take it:`),
      list(decision.candidates.map((candidate) => [nodeLink(candidate.node), ` scored ${candidate.score}: `, candidate.parts.map((part) => part.message).join("; ")])),
    ],
    !refusal && message && h("p", null, message),
    alike > 0 && h("p", null, `${counted(alike, "other instance")} failed in the same way.`),
    queue && state !== "pending" && h("h3", null, "Its replacement ", badge("pending")),
    queue && h("p", null, `Number ${number(queue.position)} in the queue. `,
      queue.reserved_nodes.length > 0 && `Room is reserved for it on ${counted(queue.reserved_nodes.length, "node")}. `,
      queue.expected_start && ["Expected to start by ", when(queue.expected_start), "."]),
    refusal && [
      h("p", null, refusal.never ? `No node would take ${subject}, even if empty:` : `No node can take ${subject} now:`),
      list(refusal.rules.length ? refusal.rules.map((rule) => rule.message) : [refusal.message]),
      nearest.length > 0 && h("p", null, "Nearest misses:"),
      list(nearest.flatMap((near) => near.misses.map((miss) => [nodeLink(near.node), " ", miss.message, holders(miss)]))),
    ]);
}
