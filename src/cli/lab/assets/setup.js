// The choice of kernel, policy and flaw, and which of them go together.

export const MENUS = ["kernel", "policy", "flaw"];

export const ownSetup = (story) => ({ ...story.setup, flaw: story.setup.flaw ?? "none" });
export const isRegister = ({ policy }) => policy === "multi-value";

/** The setup with one menu changed, and the others only if they no longer fit. */
export function choose(before, [menu, name]) {
  const setup = { ...before, [menu]: name };
  if (menu === "flaw" && name !== "none") setup.kernel = "tombstone";
  if (menu === "policy" && name !== "add-wins") setup.kernel = "compact";
  if (setup.kernel !== "tombstone") setup.flaw = "none";
  if (setup.kernel !== "compact") setup.policy = "add-wins";
  return setup;
}
