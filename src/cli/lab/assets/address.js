// Keeps a link's parts in the browser's history. Each entry holds them whole, which outlasts a reload
// at any length, and its address repeats them if they fit.

/** Firefox refuses an address of twice this length. */
const LONGEST = 500_000;
const TOO_LONG = "#too-long-for-a-link";
const RETRY_MS = 500;

/** The entries that the browser has yet to take: it refuses changes that come very often. */
let unsaved = [];
let retry;

const linkOf = (parts) => `#${new URLSearchParams(parts)}`;
export const fits = (parts) => linkOf(parts).length <= LONGEST;

/** Keeps `parts` in the current entry, or in a new one. */
export function keep(parts, isNewEntry) {
  const isNew = isNewEntry || (unsaved.pop()?.isNew ?? false);
  unsaved.push({ isNew, text: JSON.stringify(parts), address: fits(parts) ? linkOf(parts) : TOO_LONG });
  save();
}

function save() {
  clearTimeout(retry);
  while (unsaved.length > 0 && write(unsaved[0])) unsaved.shift();
  if (unsaved.length > 0) retry = setTimeout(save, RETRY_MS);
}

function write({ isNew, text, address }) {
  try {
    if (history.state !== text) history[isNew ? "pushState" : "replaceState"](text, "", address);
  } catch {
    // Some browsers refuse in silence, so the check below decides.
  }
  return history.state === text;
}

/** The parts that the current entry holds. */
export function kept() {
  if (history.state) return JSON.parse(history.state);
  if (location.hash !== TOO_LONG) return [...new URLSearchParams(location.hash.slice(1))];
  throw new Error("That history was too long for a link. Download its script from the tab that has it.");
}

/** Calls `arrive` when the browser's buttons or a pasted link lead to another entry. */
export function onArrival(arrive) {
  window.onpopstate = () => {
    unsaved = [];
    arrive();
  };
}

window.onbeforeunload = (event) => {
  if (unsaved.length > 0) event.preventDefault();
};
