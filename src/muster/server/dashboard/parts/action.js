// Buttons that ask before they act, and then say truly what came of it.

import { Refusal, post } from "../api.js";
import { refreshNow } from "../polling.js";
import { useLayoutEffect, useRef, useState } from "../vendor/preact-hooks.js";
import { h } from "../vendor/preact.js";

// Each of `fields` is an input's attributes with its `label`. `body` makes the request from their
// values, less those left empty. `then` is given the answer.
export function action(label, question, path, { key = label, fields = [], body = (values) => values, then } = {}) {
  const ask = () => dispatchEvent(new CustomEvent("muster:ask", { detail: { label, question, path, fields, body, then } }));
  return h("button", { key, onClick: ask }, label);
}

// There is one for all pages, so that it outlasts the button that opened it. `onLateNews` is given
// the outcome of a request whose dialog was closed first.
export function Dialog({ onLateNews }) {
  const [asked, setAsked] = useState(null);
  useLayoutEffect(() => {
    const show = ({ detail }) => setAsked({ ...detail, id: crypto.randomUUID() });
    addEventListener("muster:ask", show);
    return () => removeEventListener("muster:ask", show);
  }, []);
  return asked && h(Question, { key: asked.id, asked, onLateNews });
}

function Question({ asked: { id, label, question, path, fields, body, then }, onLateNews }) {
  const dialog = useRef();
  const [{ isSent, isInDoubt, problem }, setState] = useState({});
  // Not `useEffect`, which runs a frame later: by then the next key may have gone to the page behind.
  useLayoutEffect(() => dialog.current.showModal(), []);
  async function submit(event) {
    event.preventDefault();
    if (isSent) return;
    const values = [...new FormData(event.target)].map(([name, text]) => [name, text.trim()]).filter(([, text]) => text);
    setState({ isSent: true, isInDoubt });
    try {
      const answer = await post(path, { body: body(Object.fromEntries(values)), key: id });
      if (dialog.current?.open) {
        dialog.current.close();
        then?.(answer);
      } else onLateNews(`The server has now carried out your request: ${question}`);
    } catch (error) {
      const isRefused = error instanceof Refusal && error.status < 500;
      const doubt = "The server did not confirm this, and may still carry it out. Asking again will not do it twice.";
      setState({ isInDoubt: !isRefused, problem: isRefused ? error.message : doubt });
      if (dialog.current?.open === false) dialog.current.showModal();
      if (!dialog.current) onLateNews(`${question} ${isRefused ? error.message : doubt}`);
    }
    refreshNow();
  }
  return h("dialog", { ref: dialog, "aria-labelledby": "question" }, h("form", { onSubmit: submit },
    h("p", { id: "question" }, question),
    fields.map(({ label: words, ...attributes }) => h("label", null, words, h("input", { ...attributes, readOnly: isSent || isInDoubt }))),
    h("p", { class: problem ? "error" : "quiet", role: "alert" }, isSent ? "Sent, and waiting for the server. It cannot be called back." : problem),
    h("p", { class: "controls" },
      h("button", { type: "button", onClick: () => dialog.current.close() }, isSent || isInDoubt ? "Close" : "Cancel"),
      h("button", { class: "primary", "aria-disabled": Boolean(isSent) }, isInDoubt ? "Ask again" : label))));
}
