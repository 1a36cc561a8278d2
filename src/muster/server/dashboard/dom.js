// Builds elements and patches them into the page. Text only ever becomes text nodes.

export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) {
    if (child !== false && child != null && child !== "") element.append(child);
  }
  return element;
}

const HANDLERS = ["onclick", "oninput", "onchange", "onkeydown", "onsubmit"];

// In place, so that focus, selection, scrolling and what is being typed all outlast a refresh.
export function patch(parent, children) {
  let old = parent.firstChild;
  const keyed = new Map([...parent.children].filter((child) => child.dataset.key).map((child) => [child.dataset.key, child]));
  const wanted = new Set(children.map((child) => child.dataset?.key));
  for (const fresh of children) {
    const same = keyed.get(fresh.dataset?.key);
    keyed.delete(fresh.dataset?.key);
    while (same && old !== same && old?.dataset?.key && !wanted.has(old.dataset.key)) {
      old = old.nextSibling;
      old.previousSibling.remove();
    }
    if (same && old !== same) old = parent.insertBefore(same, old);
    if (!same && keyed.has(old?.dataset?.key) && wanted.has(old.dataset.key)) {
      old.before(fresh);
      continue;
    }
    keyed.delete(old?.dataset?.key);
    const next = old?.nextSibling;
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName || old.dataset?.key !== fresh.dataset?.key) old.replaceWith(fresh);
    else if (old.nodeType === Node.TEXT_NODE) {
      if (old.data !== fresh.data) old.data = fresh.data;
    } else if (!fresh.hasAttribute("data-keep")) patchElement(old, fresh);
    old = next;
  }
  while (old) {
    const next = old.nextSibling;
    old.remove();
    old = next;
  }
}

function patchElement(old, fresh) {
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name of HANDLERS) if (old[name] || fresh[name]) old[name] = fresh[name];
  patch(old, [...fresh.childNodes]);
}
