// Every control proposes a changed state, which is adopted only if the server can run its script.

import { drawDiagram } from "./diagram.js";
import { byId, prose } from "./dom.js";
import { drawGuide, drawMenus } from "./guide.js";
import { fetchCatalog, readStory, readText, run } from "./server.js";
import {
  addressOf,
  firstSteps,
  opening,
  scriptOf,
  setupOf,
  stateAt,
  stepOnLine,
  upcoming,
  withSteps,
  withWish,
} from "./state.js";
import { clearFields, drawFrame } from "./view.js";

const main = document.querySelector("main");

const catalog = await fetchCatalog().catch((error) => {
  showError(error.message);
  throw error;
});

const freePlay = (...replicas) => ({
  name: `free-${replicas.length}`,
  title: `Free play with ${replicas.length} replicas`,
  intro: "Add and remove members, then decide which messages arrive, when, and how often.",
  replicas,
  setup: { kernel: "compact", policy: "add-wins", flaw: null },
  steps: [],
});
const stories = [...catalog.stories, freePlay("A", "B"), freePlay("A", "B", "C")];

let state = opening(stories[0]);

// Changes wait their turn, so that quick clicks each build on the one before.
let turn = Promise.resolve();
let waiting = 0;

/**
 * Adopts the state that `change` makes of the current one, or shows why not, and says which.
 * `record` is the method of `history` that keeps it in the address, if any.
 */
function propose(change, record = "replaceState") {
  waiting += 1;
  main.ariaBusy = "true";
  turn = turn.then(async () => {
    try {
      await adopt(await change(state));
      showError("");
      if (record) keepInAddress(record);
      return true;
    } catch (error) {
      showError(error.message);
      return false;
    } finally {
      drawMenus(state);
      waiting -= 1;
      main.ariaBusy = String(waiting > 0);
    }
  });
  return turn;
}

async function adopt(proposed) {
  const { frame, events, script } = await run(scriptOf(proposed)).catch((error) => {
    throw explained(error, proposed);
  });
  if (proposed.story !== state.story) clearFields();
  state = withSteps(proposed, events.map((event) => event.text));
  drawGuide(state);
  drawFrame(frame, setupOf(state), take);
  drawDiagram(frame, events);
  byId("script").textContent = script;
  URL.revokeObjectURL(byId("download").href);
  byId("download").href = URL.createObjectURL(new Blob([script], { type: "text/plain" }));
}

/** Going back is advised only when a step that was already taken is in the way. */
function explained(error, proposed) {
  if (!error.line) return error;
  const step = stepOnLine(error.line);
  if (step < 1 || proposed.steps !== state.steps) return new Error(`Refused: ${error.message}`);
  return new Error(`Refused: ${error.message}. To make this choice, go back to before step ${step}`);
}

function keepInAddress(record) {
  const address = addressOf(state);
  try {
    if (location.hash !== address) history[record](null, "", address);
  } catch {
    // A browser refuses an address that is very long or changes very often, some in silence.
  }
  if (location.hash !== address) showError("The address cannot keep this step: download the script");
}

async function stateInAddress() {
  const parts = new URLSearchParams(location.hash.slice(1));
  const name = parts.get("story") ?? stories[0].name;
  const story = parts.has("script")
    ? await readStory(parts.get("script"))
    : stories.find((story) => story.name === name);
  if (!story) throw new Error(`The address names the story ${name}, which this lab lacks`);
  return stateAt(parts, story);
}

function showError(text) {
  byId("error").replaceChildren(...(text ? prose(`${text}.`) : []));
  byId("toast").hidden = !text;
}

const withStep = (state, step) => withSteps(state, [...state.steps, step]);
const take = (step) => propose((state) => withStep(state, step));
const back = () => propose((state) => withSteps(state, state.steps.slice(0, -1)));
const forward = () =>
  propose((state) => (upcoming(state) ? withStep(state, upcoming(state).text) : state));

const menus = { kernel: catalog.kernels, policy: catalog.policies, flaw: ["none", ...catalog.flaws] };
for (const [menu, names] of Object.entries(menus)) {
  byId(menu).append(...names.map((name) => new Option(name, name)));
  byId(menu).onchange = ({ target: { value } }) => propose((state) => withWish(state, menu, value));
}

// What discards a history leaves its address behind, for the browser's Back button.
byId("story").prepend(...stories.map((story) => new Option(story.title, story.name)));
byId("story").onchange = ({ target: { selectedIndex } }) =>
  propose(() => opening(stories[selectedIndex]), "pushState");
byId("reset").onclick = () => {
  clearFields();
  propose((state) => withSteps(state, []), "pushState");
};
byId("load").onclick = () => byId("file").click();
byId("file").onchange = ({ target }) => {
  const [file] = target.files;
  const load = async () => {
    const story = await readStory(await readText(file, catalog.max_bytes));
    return withSteps(opening(story), firstSteps(story, Infinity));
  };
  // Emptied, so that choosing the same file again is a change.
  if (file) propose(load, "pushState").then(() => (target.value = ""));
};

byId("next").onclick = forward;
byId("back").onclick = back;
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

// The first click moves another button under the pointer or the focus, which a repeat must not press.
for (const type of ["click", "keydown"]) {
  const ignoreRepeat = (event) => {
    const isRepeat = event.detail > 1 || (event.repeat && event.key === "Enter");
    if (!isRepeat || !event.target.closest("[data-key]")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  main.addEventListener(type, ignoreRepeat, { capture: true });
}

// The opening is drawn first, so that a bad address leaves a page that works.
window.onhashchange = () => propose(stateInAddress, null);
propose((state) => state, null);
if (location.hash) propose(stateInAddress, null);
