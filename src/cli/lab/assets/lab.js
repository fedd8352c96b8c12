// The page's state is a script: replicas, a setup and steps. Every control proposes a changed
// script, and it becomes the state only if the server can run it. No set logic lives here.

import { drawDiagram } from "./diagram.js";
import { byId, drawFrame, element } from "./view.js";

const catalog = await (await fetch("/catalog")).json();

const freePlay = (...replicas) => ({
  name: `free-${replicas.length}`,
  title: `Free play with ${replicas.length} replicas`,
  intro: "Add and remove members, then decide which messages arrive, when, and how often.",
  replicas,
  setup: { kernel: "compact", policy: "add-wins", flaw: null },
  steps: [],
});
const stories = [...catalog.stories, freePlay("A", "B"), freePlay("A", "B", "C")];

const opening = (story) => ({ story, setup: story.setup, steps: [] });
let state = opening(stories[0]);

// Changes wait their turn, so that quick clicks each build on the one before.
let turn = Promise.resolve();
let waiting = 0;

/** Runs the state that `change` makes of the current one, and shows it or the refusal. */
function propose(change, advice = "") {
  const main = document.querySelector("main");
  waiting += 1;
  main.ariaBusy = "true";
  turn = turn
    .then(() => adopt(change(state)))
    .then(() => "", (error) => error.message + advice)
    .then((refusal) => {
      byId("error").textContent = refusal;
      drawChoices();
      waiting -= 1;
      main.ariaBusy = String(waiting > 0);
    });
}

async function adopt(proposed) {
  const { story, setup, steps } = proposed;
  const heading = Object.entries(setup).map(([key, name]) => `${key} ${name ?? "none"}`);
  const body = [`replicas ${story.replicas.join(" ")}`, ...heading, ...steps].join("\n");
  const response = await fetch("/run", { method: "POST", body }).catch(() => {
    throw new Error("The lab has stopped. Run `dotset lab` again.");
  });
  const outcome = await response.json();
  if (!response.ok) throw new Error(`Refused: ${outcome.error}.`);
  state = { story, setup, steps: outcome.events.map((event) => event.text) };
  draw(outcome);
}

function draw({ frame, events, script }) {
  drawGuide();
  drawFrame(frame, state.setup.policy, take);
  drawDiagram(frame, events);
  byId("script").textContent = script;
  URL.revokeObjectURL(byId("download").href);
  byId("download").href = URL.createObjectURL(new Blob([script], { type: "text/plain" }));
}

function drawChoices() {
  byId("story").value = state.story.name;
  for (const [key, name] of Object.entries(state.setup)) byId(key).value = name ?? "none";
}

const isOnStory = ({ story, steps }) => steps.every((step, i) => step === story.steps[i]?.text);
const upcoming = (state) => (isOnStory(state) ? state.story.steps[state.steps.length] : undefined);

function drawGuide() {
  const { story, steps } = state;
  const next = upcoming(state);
  const isTold = story.steps.length > 0 && isOnStory(state);
  byId("title").textContent = story.title;
  byId("progress").textContent = `step ${steps.length}${isTold ? ` of ${story.steps.length}` : ""}`;
  byId("happened").replaceChildren(...narration(state));
  byId("predict").textContent = next?.before ?? "";
  byId("next").replaceChildren(
    ...(next ? ["Next: ", element("code", {}, next.text)] : [isTold ? "The end" : "Next"]),
  );
  byId("next").hidden = story.steps.length === 0;
  // Unlike `disabled`, this keeps the keyboard's focus on the button.
  byId("next").ariaDisabled = String(!next);
  byId("back").ariaDisabled = byId("reset").ariaDisabled = String(steps.length === 0);
}

function narration({ story, setup, steps }) {
  if (steps.length === 0 || story.steps.length === 0) return [story.intro];
  if (!isOnStory({ story, steps })) return ["You have left the story. Back or Reset returns."];
  const isAsWritten = Object.keys(setup).every((key) => setup[key] === story.setup[key]);
  const { before, after } = story.steps[steps.length - 1];
  const answer = isAsWritten ? after : "The setup is not the story’s own, so see for yourself.";
  return [element("span", { class: "asked" }, before), " ", answer];
}

const withStep = (state, step) => ({ ...state, steps: [...state.steps, step] });
const take = (step) => propose((state) => withStep(state, step));
const back = () => propose((state) => ({ ...state, steps: state.steps.slice(0, -1) }));
const forward = () =>
  propose((state) => (upcoming(state) ? withStep(state, upcoming(state).text) : state));

/** Replays the history with one choice changed, and the others bent to fit it. */
function choose(state, key, name) {
  const setup = { ...state.setup, [key]: name === "none" ? null : name };
  if (key === "flaw" && setup.flaw) setup.kernel = "tombstone";
  if (key === "policy" && setup.policy !== "add-wins") setup.kernel = "compact";
  if (setup.kernel !== "tombstone") setup.flaw = null;
  if (setup.kernel !== "compact") setup.policy = "add-wins";
  // Registers and sets have no write in common, so a history cannot carry over.
  const isRegister = ({ policy }) => policy === "multi-value";
  const steps = isRegister(setup) === isRegister(state.setup) ? state.steps : [];
  return { ...state, setup, steps };
}

const menus = { kernel: catalog.kernels, policy: catalog.policies, flaw: ["none", ...catalog.flaws] };
for (const [key, names] of Object.entries(menus)) {
  byId(key).append(...names.map((name) => new Option(name, name)));
  byId(key).onchange = ({ target: { value } }) =>
    propose((state) => choose(state, key, value), " Reset the history first.");
}
byId("story").append(...stories.map((story) => new Option(story.title, story.name)));
byId("story").onchange = ({ target: { selectedIndex } }) =>
  propose(() => opening(stories[selectedIndex]));
byId("next").onclick = forward;
byId("back").onclick = back;
byId("reset").onclick = () => propose((state) => ({ ...state, steps: [] }));
document.onkeydown = (event) => {
  const isModified = event.altKey || event.ctrlKey || event.metaKey || event.shiftKey;
  if (isModified || event.target.closest("input, select, #diagram")) return;
  ({ ArrowRight: forward, ArrowLeft: back })[event.key]?.();
};

propose((state) => state);
