// What several pages are built from. Text only ever becomes text nodes.

import { amend, go, here } from "../address.js";
import { route } from "../api.js";
import { useLayoutEffect, useState } from "../vendor/preact-hooks.js";
import { h } from "../vendor/preact.js";
import { RESOURCES, amount, number } from "./words.js";

export const when = (time) => h("time", { dateTime: time }, new Date(time).toLocaleString("sv"));
export const badge = (state) => h("span", { class: "badge", "data-state": state }, state);
export const quiet = (...children) => h("p", { class: "quiet" }, ...children);
export const note = (...children) => h("p", { class: "note" }, ...children);
export const section = (title, ...children) => h("section", { key: title, "aria-label": title }, h("h2", null, title), ...children);
export const heading = (title, ...beside) => h("div", { class: "heading" }, h("h1", null, title), ...beside);
export const figure = (label, value, ...more) => h("div", { class: "figure" }, h("span", null, label), h("strong", null, value), ...more);

// A job goes by its id, or by OWNER/NAME.
export const jobLink = (job, words) => h("a", { href: route`#/jobs/${job}` }, words);
export const nodeLink = (name) => name && h("a", { href: route`#/nodes/${name}` }, name);
export const instanceLink = ({ job_id, job, index }) => h("a", { href: route`#/jobs/${job_id}?index=${index}` }, `${job}[${index}]`);

// `columns` maps each heading to what gives its cell. `keyOf` ties a row's focus to its subject.
export function table(items, columns, nothing, keyOf = (_, place) => place) {
  if (!items.length) return quiet(nothing);
  const cells = (item) => Object.entries(columns).map(([name, cell]) => h("td", { "data-label": name }, h("div", null, cell(item))));
  return h("table", null,
    h("thead", null, h("tr", null, Object.keys(columns).map((name) => h("th", { scope: "col" }, name)))),
    h("tbody", null, items.map((item, place) => h("tr", { key: keyOf(item, place) }, cells(item)))));
}

// The server works out each percentage, so that the map and the pages agree.
export function gauges(percent, total, describe) {
  return Object.entries(RESOURCES).filter(([name]) => total[name]).map(([name, label]) =>
    figure(`${label} taken`, `${percent[name]}%`,
      h("progress", { value: percent[name], max: 100, "aria-label": `${label} taken` }),
      h("small", null, `${describe(name)}, of ${amount(name, total[name])}`)));
}

// At either end a button only looks disabled, so that it keeps the keyboard's focus.
export const pageButton = (label, isEnabled, changes) =>
  h("button", { "aria-disabled": !isEnabled, onClick: () => isEnabled && go(changes) }, label);

export function pager(page, pages) {
  return (pages > 1 || page > 1) && h("p", { class: "controls" },
    pageButton("Previous", page > 1, { page: Math.max(Math.min(page - 1, pages), 1) }),
    `Page ${number(page)} of ${number(Math.max(pages, 1))}`,
    pageButton("Next", page < pages, { page: page + 1 }));
}

// A box whose text is a setting in the address. What is being typed is never overwritten.
export function Setting({ label, name, value = "", keepsPage, ...attributes }) {
  const [typed, setTyped] = useState(null);
  useLayoutEffect(() => {
    const forget = () => setTyped((text) => (text?.trim() === (here().settings[name] ?? "") ? text : null));
    addEventListener("hashchange", forget);
    return () => removeEventListener("hashchange", forget);
  }, []);
  function type({ target }) {
    setTyped(target.value);
    amend({ [name]: target.value.trim(), ...(!keepsPage && { page: "" }) });
  }
  return h("label", null, label, h("input", { type: "search", name, value: typed ?? value, onInput: type, ...attributes }));
}

// `options` maps each value to its words.
export const choice = (label, value, options, onChoose) => h("label", null, label,
  h("select", { value, onChange: (event) => onChoose(event.target.value) },
    options.map(([each, words]) => h("option", { key: each, value: each }, words))));
