// A state as the [key, value] parts of a link, and back.

import { catalog, readStory } from "./server.js";
import { MENUS, choose, ownSetup } from "./setup.js";
import { firstSteps, followed, linesOf, opening, resumed } from "./state.js";

/** A link that has the first of these parts and lacks the last was cut off. */
const [FIRST, LAST] = ["v", "end"];

export function partsOf(state) {
  const { story, setup, trial, steps, ahead, parked } = resumed(state);
  const at = followed(story, steps);
  const isAllTold = followed(story, linesOf(state)) === linesOf(state).length;
  const parts = [
    [FIRST, 1],
    story.source ? ["script", story.source] : ["story", story.name],
    ...MENUS.filter((menu) => setup[menu] !== ownSetup(story)[menu]).map((menu) => [menu, setup[menu]]),
    ["trial", trial?.join(" ")],
    ["at", at],
    ["then", steps.slice(at).join("\n")],
    ["ahead", isAllTold ? "" : ahead.join("\n")],
    ["parked", parked.steps.join("\n")],
    ["parked-ahead", parked.ahead.join("\n")],
    [LAST, 1],
  ];
  return parts.filter(([, value]) => value).map(([key, value]) => [key, String(value)]);
}

/** As much of a state as the parts hold, and whether that `isWhole`. */
export async function stateOf(given) {
  const keys = given.map(([key]) => key);
  const isCut = keys.includes(FIRST) && !keys.includes(LAST);
  const parts = new Map(isCut ? withoutLastLine(given) : given);
  const story = await storyOf(parts);
  const lines = (key) => parts.get(key)?.split("\n") ?? [];
  const isOffered = ([menu, name]) => MENUS.includes(menu) && catalog.menus[menu].includes(name);
  const choices = [...parts].filter(([key]) => MENUS.includes(key));
  const trial = parts.get("trial")?.split(" ");
  const at = Number(parts.get("at") ?? 0);
  const told = firstSteps(story, Math.max(at, 0));
  const state = {
    ...opening(story),
    setup: choices.filter(isOffered).reduce(choose, ownSetup(story)),
    trial: trial && isOffered(trial) ? trial : null,
    steps: [...told, ...lines("then")],
    ahead: lines("ahead"),
    parked: { steps: lines("parked"), ahead: lines("parked-ahead") },
  };
  const isUnderstood = choices.every(isOffered) && !trial === !state.trial && told.length === at;
  return { state, isWhole: !isCut && isUnderstood };
}

/** Half a line can read as another step, so it is not trusted. */
function withoutLastLine(parts) {
  const [key, value] = parts.at(-1);
  const end = value.lastIndexOf("\n");
  return [...parts.slice(0, -1), ...(end > 0 ? [[key, value.slice(0, end)]] : [])];
}

async function storyOf(parts) {
  if (parts.has("script")) {
    return readStory(parts.get("script"), () => "This link is cut off or damaged, and its script cannot be read.");
  }
  const name = parts.get("story") ?? catalog.stories[0].name;
  const story = catalog.stories.find((story) => story.name === name);
  if (!story) throw new Error(`This link names the story ${name}, which this lab lacks.`);
  return story;
}
