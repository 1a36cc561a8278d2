// The address holds the place: `#/KIND/NAME?SETTINGS`. So Back, a reload and a pasted link all work.

import { query } from "./api.js";

export function here() {
  const [, path, settings] = location.hash.match(/^#?\/?([^?]*)\??(.*)/s);
  const [kind, ...rest] = path.split("/");
  // Unlike decodeURIComponent, this forgives a link that was cut short.
  const name = new URLSearchParams(`name=${rest.join("/")}`).get("name");
  return { path, kind: kind || "cluster", name, settings: Object.fromEntries(new URLSearchParams(settings)) };
}

// A link to this page with some settings changed. An empty value removes one.
export function hrefWith(changes) {
  const { path, settings } = here();
  const text = query({ ...settings, ...changes });
  return `#/${path}${text && "?"}${text}`;
}

export const go = (changes) => location.assign(hrefWith(changes));

// With no new entry in the history, as for each key that is typed.
export const amend = (changes) => location.replace(hrefWith(changes));

// A setting that is a whole number.
export const whole = (text) => (/^\d{1,9}$/.test(text ?? "") ? Number(text) : undefined);
