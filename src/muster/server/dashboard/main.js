// Signs in, shows the page that the address names, and keeps it fresh.

import { Refusal, forgetToken, get, hasToken, open, post, setToken } from "./api.js";
import * as cluster from "./cluster.js";
import { h, patch } from "./dom.js";
import * as job from "./job.js";
import { jobs, queue, repairs } from "./lists.js";
import * as node from "./node.js";

const REFRESH_MS = 2000;
const LISTS = new Map(Object.entries({ cluster, jobs, queue, repairs }));
const DETAILS = new Map(Object.entries({ jobs: job, nodes: node }));
const [main, problem, signOut] = ["main", "#problem", "#sign-out"].map((name) => document.querySelector(name));
let leave = new AbortController();

function tell(words) {
  problem.hidden = !words;
  problem.textContent = words;
}

async function navigate() {
  leave.abort();
  const { signal } = (leave = new AbortController());
  tell("");
  document.querySelector("dialog").close();
  if (location.hash.startsWith("#ticket=")) {
    const ticket = location.hash.slice("#ticket=".length);
    history.replaceState(null, "", "#/");
    try {
      setToken((await post("/v1/sessions", {}, ticket)).token);
    } catch (error) {
      return askForToken(error.status === 401 ? "That link has been used, or is too old." : error.message);
    }
  }
  if (!hasToken()) return askForToken("");
  const [, kind, name] = location.hash.split("/");
  const page = (name ? DETAILS.get(kind) : LISTS.get(kind)) ?? cluster;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.dataset.page === (LISTS.has(kind) ? kind : "cluster") ? "page" : null;
  }
  main.replaceChildren();
  main.focus();
  keepFresh(page, { name: new URLSearchParams(`name=${name ?? ""}`).get("name"), state: {}, left: signal });
}

async function keepFresh(page, view) {
  let wake = () => {};
  let changes = 0;
  view.change = (state) => {
    Object.assign(view.state, state);
    changes++;
    wake();
  };
  for (let isFirst = true; !view.left.aborted; isFirst = false) {
    const [began, asOf] = [performance.now(), changes];
    if (isFirst || !document.hidden) await refresh(page, view);
    // However large the cluster, neither the page nor the server spends most of its time on this.
    const pause = Math.max(REFRESH_MS, 4 * (performance.now() - began));
    if (asOf === changes) await new Promise((resolve) => setTimeout((wake = resolve), Math.min(pause, 15000)));
  }
}

async function refresh(page, view) {
  try {
    const [data, me] = await Promise.all([page.load(view), view.me ?? get("/v1/whoami")]);
    if (view.left.aborted) return;
    view.me = me;
    patch(main, page.render(data, view));
    document.title = `${main.querySelector("h1").textContent} · Muster`;
    document.querySelector("#me").textContent = `${me.user} · ${me.role}`;
    signOut.hidden = false;
    tell("");
  } catch (error) {
    if (view.left.aborted) return;
    if (error.status === 401) return askForToken("That token or session is not valid, or no longer.");
    if (error.status === 404 && view.name) {
      tell("");
      return main.replaceChildren(h("h1", null, "Not found"), h("p", null, `${view.name} has been removed, or never was.`));
    }
    tell(error instanceof Refusal ? error.message : "The server does not answer, so this may be out of date.");
  }
}

function askForToken(why) {
  leave.abort();
  forgetToken();
  document.querySelector("dialog").close();
  [signOut.hidden, document.querySelector("#me").textContent] = [true, ""];
  tell(why);
  const input = h("input", { type: "password", required: true, autocomplete: "off", pattern: "\\s*muster_\\w+\\s*", title: "muster_…" });
  function submit(event) {
    event.preventDefault();
    setToken(input.value.trim());
    navigate();
  }
  main.replaceChildren(h("form", { class: "sign-in", onsubmit: submit },
    h("h1", null, "Sign in"),
    h("p", null, "Run ", h("code", null, "muster ui"), ", or give a token."),
    h("label", null, "Token", input),
    h("button", { class: "primary" }, "Sign in")));
  input.focus();
}

// A token that was typed in is no session, and is only forgotten.
signOut.onclick = () => open("/v1/sessions", { method: "DELETE" }).catch(() => {}).then(() => askForToken(""));
addEventListener("hashchange", navigate);
navigate();
