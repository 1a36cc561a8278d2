// The output of one index of a job: each attempt's, with a mark where it ends.

import { go, whole } from "../address.js";
import { Setting, choice, jobLink, nodeLink, note, quiet } from "../parts/layout.js";
import { counted, number, size } from "../parts/words.js";
import { useFresh } from "../polling.js";
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "../vendor/preact-hooks.js";
import { h } from "../vendor/preact.js";
import { Reader, download } from "./reader.js";

const [FIRST_LINES, MOST_LINES] = [1000, 20000];
const LATEST = 3; // How many attempts are shown unless one is chosen.

// `why` is the server's account of the index, which lists its attempts.
export function output(job, why, settings) {
  const { attempts } = why;
  if (!attempts.length) {
    const isLeftOut = job.rerun_of && why.state === "succeeded";
    return quiet(isLeftOut
      ? [`Index ${why.index} did not run again, since it succeeded in `, jobLink(job.rerun_of, "the earlier job"), "."]
      : `Index ${why.index} ${why.state === "pending" ? "has not started" : "did not run"}.`);
  }
  const chosen = attempts.find((attempt) => attempt.attempt_number === whole(settings.attempt));
  const shown = chosen ? [chosen] : attempts.filter((attempt, n) => !attempt.finished_at || n >= attempts.length - LATEST);
  const words = ({ attempt_number, version, state }) => `${attempt_number}${job.kind === "service" ? `, version ${version}` : ""}: ${state}`;
  const options = [["", attempts.length > LATEST ? "the latest" : "all"], ...attempts.map((each) => [each.attempt_number, words(each)])];
  return [
    h("div", { class: "controls" },
      job.count > 1 && h("b", null, `Index ${why.index}`),
      choice("Attempt", chosen?.attempt_number ?? "", options, (attempt) => go({ index: why.index, attempt })),
      h(Search, { value: settings.search })),
    shown.map((attempt) => h(AttemptOutput, { key: attempt.attempt_id, attempt, search: settings.search ?? "" })),
  ];
}

const Search = ({ value }) => h(Setting, { label: "Search", name: "search", value, keepsPage: true, placeholder: "show only lines with this" });

function AttemptOutput({ attempt, search }) {
  const [wantsMore, setWantsMore] = useState(false);
  const [saving, setSaving] = useState("");
  const mostLines = wantsMore || search ? MOST_LINES : FIRST_LINES;
  const [reader, latest] = [useMemo(() => new Reader(mostLines), [mostLines]), useRef()];
  latest.current = attempt;
  useEffect(() => () => reader.close(), [reader]);
  const { data, error } = useFresh(() => reader.read(latest.current), [reader]);
  const lines = useMemo(() => draw(data?.lines ?? [], search), [data?.lines, search]);
  async function save() {
    setSaving("Downloading…");
    setSaving(await download(attempt).then(() => "", (failure) => `Nothing was saved: ${failure.message}`));
  }
  const missing = error ? (error.status ? error.message : "the server does not answer") : data?.missing;
  return h("div", { class: "attempt" },
    h("p", { class: "controls" },
      h("span", null, `Attempt ${attempt.attempt_number} on `, nodeLink(attempt.node)),
      data?.hasEarlier && h("span", { class: "quiet" }, `Only the last ${data.mostBytes ? size(data.mostBytes) : `${number(mostLines)} lines`} or so are here.`),
      data?.hasEarlier && mostLines < MOST_LINES && h("button", { onClick: () => setWantsMore(true) }, "Show earlier"),
      search && data && h("span", { role: "status" }, `Found in ${counted(lines.length, "line")}`),
      h("button", { onClick: save }, "Download"),
      saving),
    lines.length > 0 ? h(Pane, { lines, mostLines: data.mostLines }) : !(missing || search) && quiet(data ? "Nothing has been printed." : "Loading…"),
    missing && note(`${data?.lines.length ? "The rest of its" : "Its"} output cannot be shown: ${missing.replace(/\.$/, "")}.`),
    attempt.finished_at && h("p", { class: "end", "data-state": attempt.state },
      `End of attempt ${attempt.attempt_number}: ${attempt.state}${attempt.message && `, ${attempt.message}`}`));
}

// It stays at the end as lines come. If the reader has scrolled away, it stays on the same lines.
function Pane({ lines, mostLines }) {
  const pane = useRef();
  // How many pixels are below those in view. It is measured just before the lines change, since
  // a scroll event comes a frame late.
  const below = pane.current ? pane.current.scrollHeight - pane.current.scrollTop - pane.current.clientHeight : 0;
  useLayoutEffect(() => {
    pane.current.scrollTop = pane.current.scrollHeight - pane.current.clientHeight - below;
  }, [mostLines]);
  useLayoutEffect(() => {
    if (below < 30) pane.current.scrollTop = pane.current.scrollHeight;
  }, [lines]);
  return h("pre", { class: "log", ref: pane, tabIndex: 0, role: "log", "aria-label": "Output" }, lines);
}

const drawn = new WeakMap(); // Preact skips a line that it is given again.

function draw(lines, search) {
  const wanted = search.toLowerCase();
  const found = wanted ? lines.filter(({ runs }) => runs.map((run) => run.text).join("").toLowerCase().includes(wanted)) : lines;
  return found.map((line) => {
    if (!drawn.has(line)) drawn.set(line, h("div", { key: line.key }, line.runs.map(({ text, style }) => (style ? h("span", { style }, text) : text))));
    return drawn.get(line);
  });
}
