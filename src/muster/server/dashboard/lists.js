// The pages that are one table: jobs, the queue and repairs.

import { get, route } from "./api.js";
import { h } from "./dom.js";
import { badge, cursorOf, eventsTable, heading, jobLink, number, pager, quiet, span, table, tally } from "./parts.js";

export const jobs = {
  load: (view) => get(route`/v1/jobs?newest&all&limit=50&live=${view.state.live ?? false}&after=${cursorOf(view)}`),
  render: (page, view) => [
    heading("Jobs", h("label", { class: "controls" },
      h("input", { type: "checkbox", onchange: (event) => view.change({ live: event.target.checked, cursors: [] }) }),
      "Only those not finished")),
    h("section", null, table(page.items, {
      Name: (job) => jobLink(job.id, job.name),
      Owner: (job) => job.owner,
      Kind: (job) => job.kind,
      State: (job) => badge(job.state),
      Instances: tally,
      Age: (job) => span(job.created_at),
      Id: (job) => h("code", null, job.id),
      Message: (job) => job.message,
    }, "There are none. Try `muster run -- hostname`.", (job) => job.id), pager(view, page.next)),
  ],
};

export const queue = {
  load: () => get("/v1/queue?limit=100"),
  render: (queued) => [
    heading("Queue"),
    h("section", null, quiet("The first 100 that wait for room or quota, by priority, then by their owners' shares, then by age."), table(queued, {
      Place: (queued) => number(queued.position),
      Job: (queued) => jobLink(queued.job.id, queued.job.name),
      Owner: (queued) => queued.job.owner,
      Priority: (queued) => number(queued.priority),
      Share: (queued) => `${(100 * queued.share).toFixed(1)}%`,
      Waiting: (queued) => number(queued.job.pending),
      Age: (queued) => span(queued.job.created_at),
      Why: (queued) => queued.job.message,
    }, "Nothing waits.", (queued) => queued.job.id)),
  ],
};

export const repairs = {
  load: () => get("/v1/events?limit=200"),
  render: (events) => [
    heading("Repairs"),
    h("section", null, quiet("The latest repairs, updates and maintenance, each with its cause."), eventsTable(events.items, "There have been none.")),
  ],
};
