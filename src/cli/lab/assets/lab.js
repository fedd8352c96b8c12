// Wires the controls. Each proposes a changed state, which is adopted once the server has played it.

import { fits, keep, kept, onArrival } from "./address.js";
import { drawDiagram } from "./diagram.js";
import { byId, holdStill, ignoreBounces } from "./dom.js";
import { drawGuide, drawMenus } from "./guide.js";
import { partsOf, stateOf } from "./link.js";
import { play, playStep } from "./play.js";
import { catalog, fetchCatalog, readFile } from "./server.js";
import {
  discards,
  firstSteps,
  nextLine,
  opening,
  setupOf,
  stepBack,
  toldNext,
  withChoice,
  withSteps,
} from "./state.js";
import { clearFields, drawFrame } from "./view.js";

const main = document.querySelector("main");

await fetchCatalog().catch((error) => {
  showError(error.message);
  throw error;
});

let state = opening(catalog.stories[0]);
/** Whether the browser's entry holds more than the page could show, and so must not be overwritten. */
let isEntryUnread = false;

// Tasks wait their turn, so that quick clicks each build on the one before.
let turn = Promise.resolve();
let waiting = 0;

/** Runs `task` in its turn, and shows what it throws. Says whether it succeeded. */
function inTurn(task) {
  waiting += 1;
  main.ariaBusy = "true";
  turn = turn.then(async () => {
    try {
      await task();
      showError("");
      return true;
    } catch (error) {
      showError(error.message);
      return false;
    } finally {
      waiting -= 1;
      // Any sooner, this would move a menu back while the reader is still going through it.
      if (waiting === 0) drawMenus(state);
      main.ariaBusy = String(waiting > 0);
    }
  });
  return turn;
}

/** What discards some history leaves its entry behind, for the browser's Back button. */
const propose = (change) =>
  inTurn(async () => {
    const changed = await change();
    keep(partsOf(changed), isEntryUnread || discards(state, changed));
    isEntryUnread = false;
    adopt(changed);
  });

async function readEntry() {
  isEntryUnread = true;
  let { state: linked, isWhole } = await stateOf(kept());
  adopt(await play(linked, () => (isWhole = false)));
  if (!isWhole) throw new Error("This link is cut off or damaged. The page shows the part that can be read.");
  isEntryUnread = false;
}

function adopt(played) {
  if (played.story !== state.story) clearFields();
  state = played;
  const { frame, events, script } = state.outcome;
  holdStill(() => {
    drawGuide(state);
    drawFrame(frame, setupOf(state), take);
    drawDiagram(frame, events);
  });
  byId("script").textContent = script;
  byId("unlinked").hidden = fits(partsOf(state));
  URL.revokeObjectURL(byId("download").href);
  byId("download").href = URL.createObjectURL(new Blob([script], { type: "text/plain" }));
}

function showError(text) {
  byId("error").textContent = text;
  byId("toast").hidden = !text;
}

const take = (step, typed) => propose(() => playStep(state, step, typed));
const takeIfAny = (step) => (step ? playStep(state, step) : play(state));
const forward = () => propose(() => takeIfAny(nextLine(state)));
const back = () => propose(() => play(stepBack(state)));

for (const [menu, names] of Object.entries(catalog.menus)) {
  byId(menu).append(...names.map((name) => new Option(name, name)));
  byId(menu).onchange = ({ target: { value } }) => propose(() => play(withChoice(state, menu, value)));
}

byId("story").prepend(...catalog.stories.map((story) => new Option(story.title, story.name)));
byId("story").onchange = ({ target: { selectedIndex } }) =>
  propose(() => play(opening(catalog.stories[selectedIndex])));
byId("reset").onclick = () => {
  clearFields();
  propose(() => play(withSteps(state, [])));
};
byId("load").onclick = () => byId("file").click();
byId("file").onchange = ({ target }) => {
  const [file] = target.files;
  const load = async () => {
    const story = await readFile(file);
    return play(withSteps(opening(story), firstSteps(story, Infinity)));
  };
  // Emptied, so that choosing the same file again is a change.
  if (file) propose(load).then(() => (target.value = ""));
};

byId("next").onclick = forward;
byId("back").onclick = back;
byId("rejoin").onclick = () => {
  // This button is about to go.
  byId("next").focus();
  propose(() => takeIfAny(toldNext(state)?.text));
};
byId("dismiss").onclick = () => showError("");

document.onkeydown = (event) => {
  if (event.key === "Escape") showError("");
  const move = { ArrowRight: forward, ArrowLeft: back }[event.key];
  const isModified = event.altKey || event.ctrlKey || event.metaKey || event.shiftKey;
  if (!move || isModified || event.target.closest("input, #diagram")) return;
  // A menu would take the key to pick its next option.
  event.preventDefault();
  move();
};

ignoreBounces(main, "[data-key]");
onArrival(() => inTurn(readEntry));

// The opening is drawn first, so that a bad address leaves a page that works.
inTurn(async () => adopt(await play(state)));
if (location.hash) inTurn(readEntry);
