// The jobs that wait, in their order.

import { get } from "../api.js";
import { heading, jobLink, quiet, table } from "../parts/layout.js";
import { number, span } from "../parts/words.js";
import { h } from "../vendor/preact.js";

export const load = () => get("/v1/queue?limit=100");

export const View = ({ data }) => [
  heading("Queue"),
  h("section", null, quiet("The first 100 that wait for room or quota: by priority, and then by their owners' shares and their waits."), table(data, {
    Place: (queued) => number(queued.position),
    Job: (queued) => jobLink(queued.job.id, queued.job.name),
    Owner: (queued) => queued.job.owner,
    Priority: (queued) => number(queued.priority),
    Share: (queued) => `${(100 * queued.share).toFixed(1)}%`,
    Waiting: (queued) => number(queued.job.pending),
    Age: (queued) => span(queued.job.created_at),
    Message: (queued) => queued.job.message,
  }, "Nothing waits.", (queued) => queued.job.id)),
];
