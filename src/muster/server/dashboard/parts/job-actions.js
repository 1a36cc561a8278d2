// What a job's owner can do to it.

import { route } from "../api.js";
import { h } from "../vendor/preact.js";
import { action } from "./action.js";

const CHANGES = [
  { label: "Time limit", name: "time", placeholder: "such as 8h" },
  { label: "Priority", name: "priority", type: "number" },
  { label: "CPUs", name: "cpu" },
  { label: "Memory", name: "memory", placeholder: "such as 16G" },
  { label: "GPUs", name: "gpu" },
];
const changes = ({ time, priority, parallel, ...resources }) => ({ time, priority, parallel, resources });
const openJob = (job) => location.assign(route`#/jobs/${job.id}`);

export function jobActions(job) {
  const ask = (label, question, verb, options) => action(label, question, route`/v1/jobs/${job.id}/${verb}`, options);
  return h("span", { class: "controls" }, (job.finished_at ? ofFinished(job, ask) : ofLive(job, ask)).filter(Boolean));
}

function ofFinished({ name, kind, count, succeeded, schedule }, ask) {
  const rerun = (label, what, failed) => ask(label, `Run ${what} again? What you leave empty stays as it was.`, "rerun",
    { fields: CHANGES, body: (values) => ({ ...changes(values), failed }), then: openJob });
  const hasSome = kind === "task" && !schedule && succeeded > 0 && succeeded < count;
  return [hasSome && rerun("Rerun failures", `the indexes of ${name} that did not succeed`, true), rerun("Rerun", name, false)];
}

function ofLive({ name, kind, count, schedule, on_hold, spec }, ask) {
  const [isService, isArray] = [kind === "service", kind === "task" && count > 1 && !spec.gang && !schedule];
  const fields = isArray ? [...CHANGES, { label: "Most at once", name: "parallel", type: "number", min: 1 }] : CHANGES;
  return [
    isService && !spec.every_node && ask("Scale", `How many instances should ${name} have?`, "scale",
      { fields: [{ label: "Count", name: "count", type: "number", min: 0, defaultValue: count, required: true }] }),
    isService && ask("Restart", `Replace each instance of ${name} in turn?`, "restart"),
    schedule && ask("Run now", `Submit a run of ${name} now?`, "trigger"),
    !isService && !schedule && ask("Update", `Change ${name}? What you leave empty stays. Resources apply to instances that have not started.`,
      "update", { fields, body: changes }),
    on_hold
      ? ask("Release", `Let ${name} start instances again?`, "release", { key: "Hold", body: () => ({ on_hold: true }) })
      : ask("Hold", `Start no more of ${name}? What runs goes on.`, "hold"),
    isArray && ask("Stop indexes", `Which indexes of ${name} should stop?`, "stop",
      { fields: [{ label: "Indexes", name: "indexes", placeholder: "such as 3-5,9", required: true, pattern: ".*\\S.*" }] }),
    ask("Stop", `Stop ${name}? Its results and logs stay.`, "stop"),
  ];
}
