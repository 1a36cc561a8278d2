// When the element that has the keyboard's focus leaves the page, moves the focus to what was around it.

const FOCUSABLE = ':is(a[href], button, input, select):not(:disabled, [tabindex="-1"])';

export function keepFocusWithin(root) {
  let around = []; // The focused element, and then its ancestors.
  root.addEventListener("focusin", (event) => (around = event.composedPath().filter((each) => each instanceof Element)));
  new MutationObserver(() => {
    if (!around.length || around[0].isConnected || document.activeElement !== document.body) return;
    const nearest = around.find((each) => each.isConnected && (each.matches("main") || each.querySelector(FOCUSABLE)));
    (nearest.matches("main") ? nearest : nearest.querySelector(FOCUSABLE)).focus({ preventScroll: true });
  }).observe(root, { childList: true, subtree: true });
}
