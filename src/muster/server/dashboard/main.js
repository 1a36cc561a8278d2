// The frame around every page: it signs in, shows the page that the address names, and keeps it fresh.
// A page is a module with `load(place, me)`, which fetches its data, and a `View` of that data.

import { here } from "./address.js";
import { Refusal, fetchModule, get } from "./api.js";
import { keepFocusWithin } from "./focus.js";
import "./pages/cluster.js";
import { SignIn } from "./pages/sign-in.js";
import { Dialog } from "./parts/action.js";
import { heading, quiet } from "./parts/layout.js";
import { useFresh } from "./polling.js";
import { restoreScroll } from "./scroll.js";
import * as session from "./session.js";
import { useEffect, useLayoutEffect, useRef, useState } from "./vendor/preact-hooks.js";
import { h, render } from "./vendor/preact.js";

// The file in `pages/` for each kind of address, without a name and with one.
const LISTS = new Map(["cluster", "jobs", "queue", "use", "repairs"].map((kind) => [kind, kind]));
const DETAILS = new Map(Object.entries({ jobs: "job", nodes: "node" }));
const pageOf = (file) => fetchModule(`./pages/${file}.js`);

// The first page waits only for its own files. The rest follow at once, so that they are here
// before any outage. One that fails is reported when it is needed.
const fetchTheRest = () => Promise.allSettled([...[...LISTS.values(), ...DETAILS.values()].map(pageOf), fetchModule("./output/screen.js")]);

function App() {
  const [{ place, token }, setWhere] = useState({});
  const [notice, setNotice] = useState("");
  const [me, setMe] = useState(null);
  useLayoutEffect(() => {
    const look = () => setWhere({ place: here(), token: session.current() });
    async function navigate() {
      setNotice("");
      if (session.hasTicket()) setNotice(await session.useTicket());
      look();
    }
    addEventListener("hashchange", navigate);
    addEventListener("storage", look);
    navigate();
  }, []);
  if (!place) return h("main", null, quiet("Loading…"));
  async function signOut() {
    setNotice("Signing out…");
    const failed = () => "The server did not confirm the sign-out, so your session may still be valid. Try again.";
    setNotice(await session.signOut().then(() => "", failed));
  }
  function expire() {
    setNotice("Your session has ended.");
    session.forget(token);
  }
  const link = (kind) => h("a", {
    href: kind === "cluster" ? "#/" : `#/${kind}`,
    "aria-current": kind === (LISTS.has(place.kind) ? place.kind : "cluster") ? "page" : null,
  }, kind[0].toUpperCase() + kind.slice(1));
  return [
    h("header", null,
      h("a", { class: "brand", href: "#/" }, h("img", { src: "/ui/icon.svg", alt: "", width: 22, height: 22 }), "Muster"),
      h("nav", { "aria-label": "Pages" }, [...LISTS.keys()].map(link)),
      token && me && h("span", { id: "me" }, `${me.user} · ${me.role}`),
      token && h("button", { onClick: signOut }, "Sign out")),
    token
      ? h(Page, { key: `${token} ${place.path}`, place, notice, onIdentity: setMe, onExpiry: expire })
      : h(SignIn, { place, notice, onSignIn: () => setNotice("") }),
    token && h(Dialog, { onLateNews: setNotice }),
  ];
}

function Page({ place, notice, onIdentity, onExpiry }) {
  const [main, me, page] = [useRef(), useRef(), useRef()];
  const { data: { data, loadedFor } = {}, error, at, isSlow } = useFresh(async () => {
    const file = (place.name ? DETAILS : LISTS).get(place.kind) ?? "cluster";
    [page.current, me.current] = await Promise.all([pageOf(file), me.current ?? get("/v1/whoami")]);
    onIdentity(me.current);
    return { data: await page.current.load(place, me.current), loadedFor: JSON.stringify(place) };
  }, [JSON.stringify(place.settings)]);
  useEffect(() => void (data && fetchTheRest()), [!data]);
  useLayoutEffect(() => main.current.focus(), []);
  useLayoutEffect(() => void (loadedFor === JSON.stringify(here()) && restoreScroll()), [place, loadedFor]);
  useEffect(() => {
    if (error?.status === 401) onExpiry();
    document.title = `${main.current.querySelector("h1")?.textContent ?? "Loading"} · Muster`;
  });
  const isGone = error?.status === 404 && place.name;
  const trouble = isGone || error?.status === 401 ? "" : inWords(error, isSlow, at);
  return [
    h("div", { id: "problem", role: "alert" }, [trouble, notice].filter(Boolean).map((words) => h("p", null, words))),
    h("main", { ref: main, tabIndex: -1, "data-stale": trouble ? "" : null },
      isGone ? [heading("Not found"), h("p", null, `${place.name} has been removed, or never was.`)]
        : data ? h(page.current.View, { data, place, me: me.current }) : !error && quiet("Loading…")),
  ];
}

function inWords(error, isSlow, at) {
  if (!(error || isSlow)) return "";
  const cause = error instanceof Refusal ? error.message : error ? "The server does not answer." : "Waiting for the server…";
  return at ? `${cause} This page is as of ${new Date(at).toLocaleTimeString("sv")}.` : cause;
}

const root = document.querySelector("#app");
keepFocusWithin(root);
render(h(App), root);
