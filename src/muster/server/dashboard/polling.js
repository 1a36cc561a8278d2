// Keeps data fresh by asking for it again and again.

import { useEffect, useRef, useState } from "./vendor/preact-hooks.js";

const EVERY_MS = 2000;
const SETTLE_MS = 150; // So that a word that is being typed costs one request.
const SLOW_MS = 3000;
const LONGEST_PAUSE_MS = 15000;
const WAKE_UPS = ["muster:changed", "visibilitychange"];

export const refreshNow = () => dispatchEvent(new Event("muster:changed"));

// Calls `load` now, again and again, and whenever `keys` change. The last good `data` outlasts an
// `error`, and `at` is when it came. `isSlow` says that an answer is overdue.
export function useFresh(load, keys) {
  const [state, setState] = useState({});
  const hasRun = useRef(false);
  useEffect(() => {
    let [isLive, isWanted, wake] = [true, true, () => {}];
    const update = (news) => isLive && setState((old) => ({ ...old, ...news }));
    function hurry() {
      isWanted = !document.hidden;
      wake();
    }
    async function poll() {
      while (isLive) {
        let began = performance.now();
        if (isWanted || !document.hidden) {
          isWanted = false;
          const slow = setTimeout(() => update({ isSlow: true }), SLOW_MS);
          const news = await load().then((data) => ({ data, at: Date.now(), error: null }), (error) => ({ error }));
          clearTimeout(slow);
          if (news.error) began = performance.now(); // That time was not work.
          update({ ...news, isSlow: false });
        }
        // However large the cluster, neither the page nor the server spends most of its time on this.
        const pause = Math.min(Math.max(EVERY_MS, 4 * (performance.now() - began)), LONGEST_PAUSE_MS);
        if (!isWanted) await new Promise((resolve) => setTimeout((wake = resolve), pause));
      }
    }
    for (const name of WAKE_UPS) addEventListener(name, hurry);
    setTimeout(poll, hasRun.current ? SETTLE_MS : 0);
    hasRun.current = true;
    return () => {
      isLive = false;
      for (const name of WAKE_UPS) removeEventListener(name, hurry);
    };
  }, keys);
  return state;
}
