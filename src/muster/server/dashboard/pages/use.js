// Waste and trouble: use over the last day and by user, cards, closed nodes and schedules.

import { get, route } from "../api.js";
import { badge, heading, instanceLink, jobLink, nodeLink, quiet, section, table, when } from "../parts/layout.js";
import { plots, useInWords } from "../parts/plots.js";
import { CONDITIONS, RESOURCES, number } from "../parts/words.js";
import { h } from "../vendor/preact.js";

export async function load() {
  const yesterday = new Date(Date.now() - 86_400_000).toISOString().slice(0, 10);
  const paths = ["/v1/dashboard/insight", `/v1/usage?since=${yesterday}`];
  const [insight, hours] = await Promise.all(paths.map((path) => get(path)));
  return { ...insight, hours };
}

export function View({ data }) {
  const list = (title, items, ...rest) => section(title, table(items, ...rest), items.length === data.most && quiet(`Only the first ${data.most} are shown.`));
  return [
    heading("Use"),
    section("The last day", data.day.length > 0 && plots(data.day, data.total), quiet("What jobs use. The plots begin again when the server restarts.")),
    section("By user", byUser(data), quiet("Hours are those used, of those granted. They count from the start of yesterday, in UTC.")),
    list("Idle GPUs", data.idle_cards, {
      Job: instanceLink,
      Owner: (attempt) => attempt.owner,
      Node: (attempt) => nodeLink(attempt.node),
      GPUs: (attempt) => attempt.gpus.map((gpu) => gpu.index).join(", "),
      Message: (attempt) => attempt.message,
    }, "Of the GPUs whose load is measured, none is idle or overrun.", (attempt) => attempt.attempt_id),
    list("Faulty GPUs", data.faulty_cards, { Node: (card) => nodeLink(card.node), Message: (card) => card.message }, "None."),
    list("Nodes that take no work", data.closed_nodes, {
      Node: (node) => nodeLink(node.node),
      State: (node) => badge(CONDITIONS[node.condition]),
      Message: (node) => [node.message, node.evidence.length > 0 && h("ul", null, node.evidence.map((words) => h("li", null, words)))],
    }, "None.", (node) => node.node),
    list("Schedules", data.schedules, {
      Name: (job) => jobLink(job.id, job.name),
      Owner: (job) => job.owner,
      Next: (job) => (job.on_hold ? "on hold" : job.schedule.next_at && when(job.schedule.next_at)),
      "Last result": ({ schedule: { last_result: run } }) => run && [run.id ? jobLink(run.id, run.name) : run.name, " ", badge(run.state)],
      Message: (job) => job.message,
    }, "None.", (job) => job.id),
  ];
}

function byUser({ users, hours, total }) {
  const [now, past] = [new Map(Object.entries(users)), new Map(hours.map((row) => [row.user, row]))];
  const present = Object.entries(RESOURCES).filter(([name]) => total[name]).map(([name, label]) => [`${label} now`,
    (user) => now.has(user) && useInWords(now.get(user), name)]);
  const spent = (key) => (user) => past.has(user) && `${past.get(user)[`used_${key}`]?.toFixed(1) ?? "?"} of ${number(past.get(user)[key])}`;
  return table([...new Set([...now.keys(), ...past.keys()])].sort(), {
    User: (user) => h("a", { href: route`#/jobs?owner=${user}` }, user),
    ...Object.fromEntries(present),
    "CPU hours": spent("cpu_hours"),
    ...(total.gpu && { "GPU hours": spent("gpu_hours") }),
  }, "Nobody has run anything.", String);
}
