// Draws the story's text, its buttons and the menus.

import { byId, element, prose } from "./dom.js";
import { hasOwnSetup, isOnStory, setupOf, suitsStory, upcoming } from "./state.js";

export function drawGuide(state) {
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

export function drawMenus(state) {
  byId("loaded").hidden = !state.story.source;
  byId("story").value = state.story.name;
  for (const [menu, name] of Object.entries(setupOf(state))) byId(menu).value = name;
}

function narration(state) {
  const { story, steps, parked } = state;
  if (!suitsStory(state) && (story.steps.length > 0 || parked.length > 0)) {
    return [
      "A set takes adds and removes, and multi-value takes puts, so each has its own history. " +
        "Choose the earlier policy again to get yours back.",
    ];
  }
  if (steps.length === 0 || story.steps.length === 0) return prose(story.intro);
  if (!isOnStory(state)) return ["You have left the story. Back or Reset returns to it."];
  const { text, before, after } = story.steps[steps.length - 1];
  const answer = hasOwnSetup(state) ? after : "The setup is not the story’s own, so see for yourself.";
  return [element("span", { class: "asked" }, before || text), " ", answer];
}
