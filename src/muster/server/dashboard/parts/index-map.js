// All of an array's indexes at a glance, with its failures one click away.

import { hrefWith } from "../address.js";
import { get, route } from "../api.js";
import { useFresh } from "../polling.js";
import { useRef } from "../vendor/preact-hooks.js";
import { h } from "../vendor/preact.js";
import { quiet } from "./layout.js";
import { number } from "./words.js";

export function IndexMap({ job }) {
  // The map of a large array is costly, so it is asked for only after the job's counts have changed.
  const [counts, last] = [useRef(), useRef({})];
  counts.current = JSON.stringify([job.state, job.count, job.running, job.healthy, job.succeeded, job.failed, job.stopped, job.reason]);
  const { data } = useFresh(async () => {
    const asOf = counts.current;
    if (last.current.asOf !== asOf) last.current = { asOf, map: await get(route`/v1/dashboard/jobs/${job.id}/indexes`) };
    return last.current.map;
  }, [job.id]);
  if (!data) return quiet("Loading…");
  const href = ({ index }) => hrefWith({ index, attempt: "", page: "" });
  const title = ({ first, last: end, state, index }) => (first === end ? `${index}: ${state}` : `${first}–${end}, of which ${index} is ${state}`);
  return h("div", { class: "indexes" },
    // The table and the list of failures offer the keyboard the same links.
    h("div", { class: "blocks", "aria-hidden": "true" }, data.blocks.map((block) =>
      h("a", { key: block.first, href: href(block), title: title(block), tabIndex: -1, "data-state": block.state }))),
    data.failed.length > 0 && h("p", { class: "controls failures" }, "Failed:",
      data.failed.map((block) => h("a", { key: block.index, href: href(block) }, block.index)),
      job.failed > data.failed.length && `and ${number(job.failed - data.failed.length)} more`),
    !data.is_whole && quiet("The map covers only the first 100,000 indexes."));
}
