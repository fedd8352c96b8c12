// Has the server play a state's history, and says in the page's words what stops it.

import { Refusal, catalog, run } from "./server.js";
import { MENUS } from "./setup.js";
import { halted, setupOf, withSteps } from "./state.js";

/** The kinds of `Obstacle` that another policy would remove. */
const POLICY_OBSTACLES = {
  only_puts: () => "Multi-value takes only puts.",
  no_puts: () => "Only multi-value takes puts.",
  grow_only: () => "Nothing can be removed from a grow-only set.",
  removed_for_good: ({ member }) => `“${member}” was removed, and a two-phase set never takes it back.`,
};

const OBSTACLES = {
  ...POLICY_OBSTACLES,
  partitioned: ({ a, b }) => `${a} and ${b} are partitioned. Heal their link first.`,
  not_queued: ({ message, to }) => `${message} is not on its way to ${to}.`,
  no_snapshot: ({ name }) => `${name} has no backup yet. Press Save first.`,
  lookalike: ({ name, other }) => `${name} cannot be restored: its new tags could be taken for those of ${other}.`,
};

const reasonFor = ({ obstacle }) => OBSTACLES[obstacle?.kind]?.(obstacle) ?? "The lab cannot take this step.";
const byteCount = (text) => new TextEncoder().encode(text).length;

function scriptOf(state) {
  const heading = MENUS.map((menu) => `${menu} ${setupOf(state)[menu]}`);
  return [`replicas ${state.story.replicas.join(" ")}`, ...heading, ...state.steps].join("\n");
}

/** How many steps come before this line of `scriptOf`. */
const stepsBefore = (line) => line - 2 - MENUS.length;

/** The state with its `outcome`, and its steps as the server spells them. */
async function played(state) {
  const outcome = await run(scriptOf(state));
  return { ...state, steps: outcome.events.map((event) => event.text), outcome };
}

/**
 * Plays as much of the history as the policy takes. A line that no policy takes can only come from a
 * damaged link: the history ends before it, and `onDamage` is called.
 */
export async function play(state, onDamage = () => {}) {
  try {
    return await played(state);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    const at = stepsBefore(error.line);
    if (at < 0) throw new Error("This history is too long for the lab.");
    if (error.obstacle?.kind in POLICY_OBSTACLES) return play(halted(state, at, reasonFor(error)), onDamage);
    onDamage();
    return play(withSteps(state, state.steps.slice(0, at)), onDamage);
  }
}

/** Plays one more step. `typed` has the texts in it that the reader has typed. */
export async function playStep(state, step, typed = []) {
  const longer = withSteps(state, [...state.steps, step]);
  typed.forEach(checkTyped);
  const { max_steps, max_bytes } = catalog.limits;
  if (longer.steps.length > max_steps || byteCount(scriptOf(longer)) > max_bytes) {
    throw new Error("This history is as long as the lab allows. Go back, or press Reset.");
  }
  const after = await played(longer).catch((error) => {
    throw error instanceof Refusal ? new Error(reasonFor(error)) : error;
  });
  const isRepeated = after.steps.at(-1) === state.ahead[0];
  return isRepeated ? { ...after, ahead: state.ahead.slice(1) } : after;
}

function checkTyped(text) {
  const { max_word_bytes } = catalog.limits;
  if (!text) throw new Error("Type something other than spaces.");
  if (/\p{Cc}/u.test(text)) throw new Error("The text holds a tab or another control character. Take it out.");
  if (byteCount(text) > max_word_bytes) {
    throw new Error(`The text has ${byteCount(text)} bytes, and the most is ${max_word_bytes}. Shorten it.`);
  }
}
