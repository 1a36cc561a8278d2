// Finding jobs.

import { go, whole } from "../address.js";
import { get, query } from "../api.js";
import { Setting, badge, choice, heading, jobLink, pager, quiet, table } from "../parts/layout.js";
import { counted, number, span, tally } from "../parts/words.js";
import { h } from "../vendor/preact.js";

const PAGE_SIZE = 50;
const STATES = [["", "any"], ["pending,running", "not finished"], ...["pending", "running", "succeeded", "failed", "stopped"].map((state) => [state, state])];

// A user sees their own jobs at first, and others see everyone's.
const isMine = ({ mine, owner }, me) => !owner && (mine ? mine === "yes" : me.role === "user");

export async function load({ settings }, me) {
  const { name, owner, state, label } = settings;
  const asked = { name, user: owner, state, label, mine: isMine(settings, me), page: whole(settings.page) || 1, limit: PAGE_SIZE };
  try {
    return await get(`/v1/dashboard/jobs?${query(asked)}`);
  } catch (error) {
    if (error.status !== 400) throw error;
    return { problem: error.message };
  }
}

export function View({ data, place: { settings }, me }) {
  const box = (label, name, placeholder) => h(Setting, { label, name, placeholder, value: settings[name] });
  const toggle = (event) => go(event.target.checked ? { owner: me.user, mine: "", page: "" } : { owner: "", mine: "no", page: "" });
  return [
    heading("Jobs", !data.problem && h("span", { class: "quiet", role: "status" }, counted(data.total, "job"))),
    h("section", null,
      h("div", { class: "controls" },
        box("Name", "name", "any part, or train-*"),
        box("Owner", "owner"),
        choice("State", settings.state ?? "", STATES, (state) => go({ state, page: "" })),
        box("Label", "label", "such as team=ml"),
        h("label", null, h("input", { type: "checkbox", checked: isMine(settings, me) || settings.owner === me.user, onChange: toggle }), "Only mine")),
      data.problem ? h("p", { class: "error" }, data.problem) : [
        whole(settings.name) !== undefined && h("p", null, jobLink(settings.name, `Open job number ${settings.name}`)),
        table(data.items, {
          Number: (job) => job.number,
          Name: (job) => jobLink(job.id, job.name),
          Owner: (job) => job.owner,
          Kind: (job) => (job.schedule ? "schedule" : job.kind),
          State: (job) => badge(job.state),
          Instances: tally,
          Age: (job) => span(job.created_at),
          Message: (job) => job.message,
        }, "No job matches.", (job) => job.id),
        pager(whole(settings.page) || 1, Math.ceil(data.total / PAGE_SIZE)),
        data.looked_at && quiet(`Only the newest ${number(data.looked_at)} jobs were searched. \`muster jobs --all\` searches all.`),
      ]),
  ];
}
