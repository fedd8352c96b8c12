// Draws the story's text, its buttons and the menus.

import { byId, element, prose } from "./dom.js";
import { isRegister } from "./setup.js";
import { hasOwnSetup, isOnStory, linesOf, nextLine, setupOf, suitsStory, toldNext } from "./state.js";

export function drawGuide(state) {
  const { story, steps } = state;
  const [next, told] = [nextLine(state), toldNext(state)];
  const isNextTold = next === told?.text;
  const isTold = story.steps.length > 0 && isOnStory(state);
  byId("title").textContent = story.title;
  byId("progress").textContent = `step ${steps.length}${isTold ? ` of ${story.steps.length}` : ""}`;
  byId("happened").replaceChildren(...narration(state));
  byId("predict").textContent = isNextTold && !state.halt ? (told?.before ?? "") : "";
  byId("halt").replaceChildren(...haltNote(state));
  byId("parked").textContent = parkedNote(state);
  const [verb, idle] = [isNextTold ? "Next: " : "Redo: ", isTold ? "The end" : "Nothing to redo"];
  byId("next").replaceChildren(...(next ? [verb, element("code", {}, next)] : [idle]));
  byId("rejoin").hidden = !told || isNextTold;
  // Unlike `disabled`, this keeps the keyboard's focus on the button.
  byId("next").ariaDisabled = String(!next || state.halt !== null);
  byId("back").ariaDisabled = String(steps.length === 0);
  byId("reset").ariaDisabled = String(linesOf(state).length === 0);
  byId("guide").classList.toggle("told", story.steps.length > 0);
}

export function drawMenus(state) {
  byId("loaded").hidden = !state.story.source;
  byId("story").value = state.story.name;
  for (const [menu, name] of Object.entries(setupOf(state))) byId(menu).value = name;
}

function narration(state) {
  const { story, steps } = state;
  if (story.steps.length === 0) return prose(story.intro);
  if (!suitsStory(state)) return [`This story needs the policy ${story.setup.policy}. Until then, play freely.`];
  if (steps.length === 0) return prose(story.intro);
  if (!isOnStory(state)) return ["You have left the story. Back or Reset returns to it."];
  const { text, before, after } = story.steps[steps.length - 1];
  const answer = hasOwnSetup(state) ? after : "The setup is not the story’s own, so see for yourself.";
  return [element("span", { class: "asked" }, before || text), " ", answer];
}

function haltNote({ halt, steps, ahead }) {
  if (!halt) return [];
  return [
    `The history stops before step ${steps.length + 1}, `,
    element("code", {}, ahead[0]),
    `. ${halt.why} The rest returns when you choose a policy that allows it.`,
  ];
}

function parkedNote(state) {
  if (linesOf(state.parked).length === 0) return "";
  return isRegister(setupOf(state))
    ? "Multi-value has a history of its own. Your adds and removes return when you choose another policy."
    : "Multi-value has a history of its own. Your puts return when you choose it again.";
}
