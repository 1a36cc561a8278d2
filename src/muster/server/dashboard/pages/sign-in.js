// The form that trades a token for a session.

import { Refusal } from "../api.js";
import { rememberPlace, signIn } from "../session.js";
import { useLayoutEffect, useRef, useState } from "../vendor/preact-hooks.js";
import { h } from "../vendor/preact.js";

const WORDS = {
  401: "That token is not valid, or no longer.",
  403: "That token cannot sign in. It needs the role viewer, user or admin, and a node's token has none of them.",
};

export function SignIn({ place, notice, onSignIn }) {
  const [problem, setProblem] = useState("");
  const input = useRef();
  useLayoutEffect(rememberPlace, [JSON.stringify(place)]);
  useLayoutEffect(() => {
    document.title = "Sign in · Muster";
    input.current.focus();
  }, []);
  async function submit(event) {
    event.preventDefault();
    setProblem("Waiting for the server…");
    try {
      await signIn(input.current.value.trim());
      onSignIn();
    } catch (error) {
      setProblem(WORDS[error.status] ?? (error instanceof Refusal ? error.message : "The server does not answer."));
    }
  }
  return h("main", null, h("form", { class: "sign-in", onSubmit: submit },
    h("h1", null, "Sign in"),
    h("p", null, "Run ", h("code", null, "muster ui"), ", or give a token."),
    h("label", null, "Token", h("input", { ref: input, type: "password", required: true, autocomplete: "off", pattern: "\\s*muster_\\w+\\s*", title: "muster_…" })),
    h("p", { class: "error", role: "alert" }, problem || notice),
    h("button", { class: "primary" }, "Sign in")));
}
