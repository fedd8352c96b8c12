// The page's state, and the changes to it.
//
// story   the script that is being told
// setup   the kernel, policy and flaw, before `trial`
// trial   the latest [menu, name] choice, until a step or another menu settles it. So a pass through
//         a menu's options leaves the other menus as they were
// steps   the history up to the step that is shown, as lines of script
// ahead   the rest of the history, which Next takes again
// parked  the `steps` and `ahead` of the other sort: registers and sets have no write in common
// halt    if the setup stops the history early: the `count` of steps that wait in `ahead`, and `why`

import { MENUS, choose, isRegister, ownSetup } from "./setup.js";

const EMPTY = { steps: [], ahead: [] };

export const opening = (story) => ({
  story,
  setup: ownSetup(story),
  trial: null,
  ...EMPTY,
  parked: EMPTY,
  halt: null,
});

export const setupOf = ({ setup, trial }) => (trial ? choose(setup, trial) : setup);
export const linesOf = ({ steps, ahead }) => [...steps, ...ahead];
export const firstSteps = (story, count) => story.steps.slice(0, count).map((step) => step.text);

const splitAt = (lines, at) => ({ steps: lines.slice(0, at), ahead: lines.slice(at) });
const settled = (state) => ({ ...state, setup: setupOf(state), trial: null });
const isSameSort = (a, b) => isRegister(setupOf(a)) === isRegister(setupOf(b));

export const withSteps = (state, steps, ahead = []) => ({ ...settled(state), steps, ahead, halt: null });

export function stepBack(state) {
  if (state.steps.length === 0) return state;
  const { steps, ahead } = splitAt(linesOf(state), state.steps.length - 1);
  return withSteps(state, steps, ahead);
}

/** Stops the history after `at` steps, and keeps the others for a setup that takes them. */
export const halted = (state, at, why) => ({
  ...state,
  ...splitAt(linesOf(state), at),
  halt: { count: state.steps.length - at, why },
});

export const resumed = (state) => ({
  ...state,
  ...splitAt(linesOf(state), state.steps.length + (state.halt?.count ?? 0)),
  halt: null,
});

export function withChoice(state, menu, name) {
  const before = resumed(state.trial?.[0] === menu ? state : settled(state));
  let after = { ...before, trial: [menu, name] };
  // The policy decides which history shows, so no other menu may bring an earlier one back.
  if (menu !== "policy" && setupOf(after).policy !== before.setup.policy) after = settled(after);
  if (isSameSort(before, after)) return after;
  return { ...after, ...before.parked, parked: { steps: before.steps, ahead: before.ahead } };
}

/** Whether `after` lacks some of the history of `before`. */
export function discards(before, after) {
  if (before.story !== after.story) return true;
  const kept = linesOf(isSameSort(before, after) ? after : after.parked);
  return linesOf(before).some((line, i) => line !== kept[i]);
}

export const hasOwnSetup = (state) =>
  MENUS.every((menu) => setupOf(state)[menu] === ownSetup(state.story)[menu]);

export const suitsStory = (state) => isSameSort(state, opening(state.story));

/** How many of the first lines are the story's. */
export function followed(story, lines) {
  const parting = lines.findIndex((line, i) => line !== story.steps[i]?.text);
  return parting < 0 ? lines.length : parting;
}

export const isOnStory = (state) =>
  suitsStory(state) && followed(state.story, state.steps) === state.steps.length;

/** The step that the story tells next, if the history has not left it. */
export const toldNext = (state) => (isOnStory(state) ? state.story.steps[state.steps.length] : undefined);

/** The line that Next takes. The reader's own steps come before the story's. */
export const nextLine = (state) => state.ahead[0] ?? toldNext(state)?.text;
