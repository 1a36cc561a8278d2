// Signing in and out. The browser keeps only a session, never a token, and all its tabs share it.

import { Refusal, open, post } from "./api.js";

const TICKET = "#ticket=";
const ASKED_FOR_MS = 600000;

export const current = () => localStorage.getItem("session");

function keep(session) {
  if (session) localStorage.setItem("session", session);
  else localStorage.removeItem("session");
  dispatchEvent(new Event("storage")); // The browser tells only the other tabs.
}

// Unless another tab has signed in since.
export const forget = (session) => current() === session && keep(null);

const trade = async (ticket) => keep((await post("/v1/sessions", { token: ticket })).token);

export async function signIn(token) {
  await trade((await post("/v1/tickets", { token })).token);
  localStorage.removeItem("asked");
}

export async function signOut() {
  try {
    await open("/v1/sessions", { method: "DELETE" });
  } catch (error) {
    if (error.status !== 401) throw error;
  }
  keep(null);
}

// So that a link from `muster ui`, which opens in another tab, lands on the page that was wanted.
export const rememberPlace = () => localStorage.setItem("asked", JSON.stringify([location.hash, Date.now()]));

export const hasTicket = () => location.hash.startsWith(TICKET);

// Uses the ticket in the address. Returns what went wrong, if anything. A session that there was stays.
export async function useTicket() {
  const ticket = location.hash.slice(TICKET.length);
  const [asked, at] = JSON.parse(localStorage.getItem("asked")) ?? [];
  history.replaceState(history.state, "", Date.now() - at < ASKED_FOR_MS && asked.startsWith("#/") ? asked : "#/");
  try {
    await trade(ticket);
    localStorage.removeItem("asked");
    return "";
  } catch (error) {
    if (error.status === 401) return "That link has been used, or is too old.";
    return error instanceof Refusal ? error.message : "The server does not answer. Run `muster ui` again.";
  }
}
