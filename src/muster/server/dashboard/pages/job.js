// One job: what it is, what it uses, its instances, their output, and why.

import { hrefWith, whole } from "../address.js";
import { get, query, route } from "../api.js";
import { output } from "../output/output.js";
import { IndexMap } from "../parts/index-map.js";
import { jobActions } from "../parts/job-actions.js";
import { badge, figure, heading, jobLink, nodeLink, note, pager, quiet, section, table, when } from "../parts/layout.js";
import { plots } from "../parts/plots.js";
import { explanation } from "../parts/why.js";
import { duration, holdings, number, size, span, tally } from "../parts/words.js";
import { useLayoutEffect, useRef } from "../vendor/preact-hooks.js";
import { h } from "../vendor/preact.js";

const PAGE_SIZE = 50;
const MOST_ENDED = 20;

export async function load({ name, settings }) {
  const details = await get(route`/v1/jobs/${name}/details`);
  const { id } = details;
  const asked = whole(settings.index);
  const about = await get(route`/v1/dashboard/jobs/${id}?` + query({ index: asked }));
  const page = whole(settings.page) || Math.floor(about.position / PAGE_SIZE) + 1;
  const after = page > 1 && page * PAGE_SIZE < 1e7 ? `${id}/${(page - 1) * PAGE_SIZE - 1}` : "";
  // An index can go away while its job stays, as when a service is scaled down.
  const whyOf = (index) => get(route`/v1/jobs/${id}/why?index=${index}`).then(([why]) => why, (error) => {
    if (error.status !== 404) throw error;
  });
  const [instances, telling, chosen] = await Promise.all([
    get(route`/v1/instances?job=${id}&limit=${PAGE_SIZE}&after=${after}`),
    get(route`/v1/jobs/${id}/why`),
    asked !== undefined && whyOf(asked),
  ]);
  const shown = chosen || telling.find((why) => why.index === about.telling_index) || (await whyOf(about.telling_index));
  return { job: { ...details, ...about }, page, instances: instances.items, shown, whys: chosen ? [chosen] : telling, gone: chosen === undefined && asked };
}

export function View({ data: { job, page, instances, shown, whys, gone }, place: { settings }, me }) {
  const isOurs = me.role === "admin" || (me.role === "user" && me.user === job.owner);
  const notOurs = me.role === "viewer" ? "You are signed in as a viewer, who cannot" : `Only ${job.owner} or an admin can`;
  const ended = job.kind === "service" ? job.attempts.filter((each) => each.finished_at) : [];
  return [
    heading(job.name, badge(job.state), job.on_hold && badge("on hold"), isOurs && jobActions(job)),
    h("div", null,
      job.message && note(job.message),
      gone !== false && note(`It has no index ${gone} now.`),
      !isOurs && quiet(`${notOurs} change this job, or see its command and output.`)),
    figures(job),
    section("What it is", facts(job)),
    !job.schedule && [
      section("What it uses", job.use.length > 0 && plots(job.use), job.hints.length > 0 && h("p", null, `${job.finished_at ? "It" : "So far it"} ${job.hints.join("; ")}.`),
        !job.use.length && quiet(job.started_at ? "There is no plot. It needs some seconds of running since the server last started." : "It has not started.")),
      section("Instances", job.count > 1 && h(IndexMap, { job }),
        instanceTable(instances, shown?.index), pager(page, Math.ceil(job.count / PAGE_SIZE))),
      ended.length > 0 && section("Ended attempts", endedTable(ended)),
      h(Landing, { choice: whole(settings.index) === shown?.index && `${settings.index} ${settings.attempt}` }),
      isOurs && shown && section("Output", output(job, shown, settings)),
      section("Why", whys.length ? whys.map(explanation) : quiet("It has no instances.")),
    ],
  ];
}

// Scrolls here whenever an index or an attempt is chosen, since its output is below a long table.
function Landing({ choice }) {
  const here = useRef();
  useLayoutEffect(() => {
    if (choice) here.current.scrollIntoView({ block: "center" });
  }, [choice]);
  return h("div", { ref: here, class: "landing" });
}

// The attempts of an array's instances overlap, so it has only the time since the first began.
function timeRun(job) {
  const since = h("small", null, "from ", when(job.started_at));
  if (job.count !== 1) return figure("Elapsed", span(job.started_at, job.finished_at), since);
  const lengths = job.attempts.filter((each) => each.started_at).map((each) => new Date(each.finished_at ?? Date.now()) - new Date(each.started_at));
  return figure("Ran", duration(lengths.reduce((a, b) => a + b, 0) / 1000), since);
}

function figures(job) {
  return h("div", { class: "figures" },
    figure("Instances", number(job.count), h("small", null, tally(job))),
    figure("Owner", job.owner, h("small", null, `${job.schedule ? "schedule" : job.kind} ${job.number ?? job.id}`)),
    !job.schedule && figure("Waited", span(job.created_at, job.started_at ?? job.finished_at), h("small", null, "from ", when(job.created_at))),
    job.started_at && timeRun(job),
    job.exit_code !== null && figure("Exit code", job.exit_code));
}

function facts(job) {
  const { spec, granted, schedule } = job;
  const code = (text) => text && h("code", null, text);
  const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const awaited = (text) => {
    const [reference] = String(text).split(":");
    return [Object.hasOwn(job.awaited, reference) ? jobLink(job.awaited[reference], text) : text, " "];
  };
  const run = (each) => each?.id && [jobLink(each.id, each.name), " ", badge(each.state)];
  const rows = {
    Command: code(Array.isArray(spec.command) ? spec.command.map(quoted).join(" ") : spec.command),
    Script: spec.script && h("details", null, h("summary", null, "Show"), h("pre", null, spec.script)),
    Directory: code(spec.workdir),
    Image: code(spec.image),
    "Each instance": [`${number(granted.cpu)} CPU`, granted.memory_bytes ? size(granted.memory_bytes) : "no memory limit", granted.gpu && `${number(granted.gpu)} GPU`]
      .filter(Boolean).join(", "),
    "Time limit": job.kind === "task" && (spec.time ?? "none"),
    Priority: spec.priority,
    Labels: Object.entries(spec.labels ?? {}).map((pair) => pair.join("=")).join(", "),
    "Log file": code(job.log_file),
    After: spec.after && [spec.after].flat().map(awaited),
    "Rerun of": job.rerun_of && jobLink(job.rerun_of, "the earlier job"),
    "Run again as": job.superseded && jobLink(`${job.owner}/${job.name}`, "a later job"),
    "Submitted by": job.submitted_by && jobLink(job.submitted_by, job.submitted_by),
    Schedule: schedule && [code(spec.schedule), " ", spec.timezone, " ", h("a", { href: route`#/jobs?owner=${job.owner}&name=${job.name}-*` }, "its runs")],
    "Next run": schedule?.next_at && when(schedule.next_at),
    "Last run": run(schedule?.last_run),
    Id: [code(job.id), " ", h("a", { href: route`#/jobs?owner=${job.owner}&name=${job.name}` }, "others with this name")],
  };
  return h("dl", null, Object.entries(rows).filter(([, value]) => value).map(([name, value]) => h("div", { key: name }, h("dt", null, name), h("dd", null, value))));
}

const instanceTable = (instances, shown) => table(instances, {
  Index: ({ index }) => h("a", { href: hrefWith({ index, attempt: "" }), title: "Show its output and why", "aria-current": index === shown }, index),
  State: (instance) => badge(instance.state),
  Attempt: (instance) => instance.attempt_number,
  Node: (instance) => nodeLink(instance.node),
  Holds: holdings,
  Ran: (instance) => span(instance.started_at, instance.finished_at),
  Message: (instance) => instance.message || (instance.healthy ? "healthy" : ""),
}, "There are none here.", (instance) => instance.index);

// Such as those of a version that was rolled back.
const endedTable = (attempts) => table(attempts.toSorted((a, b) => Date.parse(b.finished_at) - Date.parse(a.finished_at)).slice(0, MOST_ENDED), {
  Attempt: ({ index, attempt_number: attempt }) => h("a", { href: hrefWith({ index, attempt }) }, `index ${index}, attempt ${attempt}`),
  Version: (attempt) => attempt.version,
  State: (attempt) => badge(attempt.state),
  Ended: (attempt) => when(attempt.finished_at),
  Message: (attempt) => attempt.message,
}, "", (attempt) => attempt.attempt_id);
