// A button that asks before it acts.

import { h } from "./dom.js";

const dialog = document.querySelector("dialog");

// `field` is a label and the attributes of an input, whose value `act` is given.
export const action = (view, label, question, act, field) =>
  h("button", { "data-key": label, onclick: () => ask(view, label, question, act, field) }, label);

function ask(view, label, question, act, field) {
  const input = field && h("input", { ...field[1], autofocus: true });
  const problem = h("p", { class: "error", role: "alert" });
  async function submit(event) {
    event.preventDefault();
    try {
      await act(input?.value);
      dialog.close();
      view.change({});
    } catch (error) {
      problem.textContent = error.status ? error.message : "The server did not answer. This may have taken effect.";
    }
  }
  dialog.replaceChildren(h("form", { onsubmit: submit },
    h("p", { id: "question" }, question),
    input && h("label", null, field[0], input),
    problem,
    h("p", { class: "controls" },
      h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
      h("button", { class: "primary" }, label))));
  dialog.showModal();
}
