// The latest events.

import { get } from "../api.js";
import { heading, jobLink, nodeLink, quiet, table, when } from "../parts/layout.js";
import { h } from "../vendor/preact.js";

export const load = () => get("/v1/events?limit=200");

export const View = ({ data }) => [
  heading("Repairs"),
  h("section", null, quiet("The latest 200 repairs, updates and acts of maintenance, each with its cause."), table(data.items.toReversed(), {
    Time: (event) => when(event.time),
    Kind: (event) => event.kind,
    Cause: (event) => event.cause,
    Of: (event) => (event.job_id ? jobLink(event.job_id, event.job) : nodeLink(event.node)),
    Message: (event) => event.message,
  }, "There have been none.", (event) => event.number)),
];
