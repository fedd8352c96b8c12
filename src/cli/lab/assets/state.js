// The page's state, and how it is written as a script and as an address.
//
// story   the script that is being told
// wishes  the [menu, name] choices that the reader has made, the latest last
// steps   the history, as lines of script
// parked  the history of the other sort: registers and sets have no write in common

const MENUS = ["kernel", "policy", "flaw"];

export const opening = (story) => ({ story, wishes: [], steps: [], parked: [] });
export const withSteps = (state, steps) => ({ ...state, steps });
export const isRegister = ({ policy }) => policy === "multi-value";

/** The story's setup with each wish granted in turn, and the other choices bent to fit it. */
export function setupOf({ story, wishes }) {
  const setup = { ...story.setup, flaw: story.setup.flaw ?? "none" };
  for (const [menu, name] of wishes) {
    setup[menu] = name;
    if (menu === "flaw" && name !== "none") setup.kernel = "tombstone";
    if (menu === "policy" && name !== "add-wins") setup.kernel = "compact";
    if (setup.kernel !== "tombstone") setup.flaw = "none";
    if (setup.kernel !== "compact") setup.policy = "add-wins";
  }
  return setup;
}

export function withWish(state, menu, name) {
  const wishes = [...state.wishes.filter(([other]) => other !== menu), [menu, name]];
  const wished = { ...state, wishes };
  const isSameSort = isRegister(setupOf(wished)) === isRegister(setupOf(state));
  return isSameSort ? wished : { ...wished, steps: state.parked, parked: state.steps };
}

export function hasOwnSetup(state) {
  const [chosen, own] = [state, opening(state.story)].map(setupOf);
  return MENUS.every((menu) => chosen[menu] === own[menu]);
}

export const suitsStory = (state) => isRegister(setupOf(state)) === isRegister(state.story.setup);

/** How many of the first steps are the story's. */
function followed({ story, steps }) {
  const parting = steps.findIndex((step, i) => step !== story.steps[i]?.text);
  return parting < 0 ? steps.length : parting;
}

export const isOnStory = (state) => suitsStory(state) && followed(state) === state.steps.length;
export const upcoming = (state) => (isOnStory(state) ? state.story.steps[state.steps.length] : null);
export const firstSteps = (story, count) => story.steps.slice(0, count).map((step) => step.text);

export function scriptOf(state) {
  const setup = setupOf(state);
  const heading = MENUS.map((menu) => `${menu} ${setup[menu]}`);
  return [`replicas ${state.story.replicas.join(" ")}`, ...heading, ...state.steps].join("\n");
}

/** The step, counted from 1, that stands on this line of `scriptOf`. */
export const stepOnLine = (line) => line - 1 - MENUS.length;

export function addressOf(state) {
  const { story, wishes, steps, parked } = state;
  const at = followed(state);
  const parts = [
    story.source ? ["script", story.source] : ["story", story.name],
    ...wishes,
    ["at", at],
    ["then", steps.slice(at).join("\n")],
    ["parked", parked.join("\n")],
  ];
  return `#${new URLSearchParams(parts.filter(([, value]) => value))}`;
}

/** The reverse of `addressOf`, once the story that `parts` names has been found. */
export function stateAt(parts, story) {
  const lines = (key) => parts.get(key)?.split("\n") ?? [];
  return {
    story,
    wishes: [...parts].filter(([key]) => MENUS.includes(key)),
    steps: [...firstSteps(story, Number(parts.get("at"))), ...lines("then")],
    parked: lines("parked"),
  };
}
