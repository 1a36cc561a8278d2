// Back and Forward return to where a page was scrolled. The browser would try that at once, while
// the page still lacks its data and is too short.

const tops = new Map(); // By the key of an entry in the history.
let [entry, wanted] = [null, undefined];

// At each change of address, while the old page is still there.
function noteMove() {
  if (entry && wanted === undefined) tops.set(entry, scrollY);
  if (!history.state?.key) history.replaceState({ key: Math.random() }, "");
  entry = history.state.key;
  wanted = tops.get(entry);
}

// Call it once the page shows the data for its address.
export function restoreScroll() {
  if (wanted !== undefined) scrollTo(0, wanted);
  wanted = undefined;
}

history.scrollRestoration = "manual";
addEventListener("popstate", noteMove); // Unlike `hashchange`, also for a link to the present address.
noteMove();
