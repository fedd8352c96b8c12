// Draws a frame: the replicas, the queue, the links and the invariants.

import { byId, element, hue, redraw } from "./dom.js";
import { isRegister } from "./setup.js";

const MOST_QUEUED = 200;

/** Each invariant's name, in the page's word for a dot, and what it claims. */
const INVARIANTS = [
  ["Unique tags", "No tag names two writes."],
  ["Remove targets only observed tags", "A write retires only tags that its replica has received."],
  ["Concurrent add survives", "A tag stays live until a write that saw it retires it."],
  ["Removed tags stay removed", "No late message makes a removed tag live again."],
  ["Converged", "All replicas have the same tags, and no message is on its way."],
];

/** Any text as one word of a script. */
const quote = (text) => `"${text.replace(/["\\]/g, "\\$&")}"`;

/** Shows `frame`. Its controls call `take` with a line of script, and learn if it was taken. */
export function drawFrame(frame, setup, take) {
  const names = frame.replicas.map((replica) => replica.name);
  const view = { frame, setup, take, names };
  const pairs = names.flatMap((a, i) => names.slice(i + 1).map((b) => [a, b]));
  drawReplicas(view);
  drawQueue(view);
  redraw(byId("links"), pairs.map((pair) => link(view, pair)));
  byId("invariants").replaceChildren(...frame.invariants.map(verdict));
  byId("lights").replaceChildren(...frame.invariants.map(light));
}

export function clearFields() {
  for (const form of document.forms) form.reset();
}

function stepButton({ take }, label, step, attributes = {}) {
  const defaults = { type: "button", "data-key": step, "aria-label": step };
  return element("button", { ...defaults, onclick: () => take(step), ...attributes }, label);
}

/** A restored replica writes under its name and a number. */
function tag({ names }, text, kind = "") {
  const [writer] = text.split(":");
  const owner = [writer, writer.replace(/\d+$/, "")].find((name) => names.includes(name));
  return element("span", { class: `tag ${hue(Math.max(names.indexOf(owner), 0))} ${kind}` }, text);
}

/** The cards outlast a step, so that typing is never disturbed. */
function drawReplicas(view) {
  const cards = byId("replicas");
  const shape = `${view.names} ${isRegister(view.setup)}`;
  if (cards.dataset.shape !== shape) cards.replaceChildren(...view.names.map((name) => card(view, name)));
  cards.dataset.shape = shape;
  view.frame.replicas.forEach((replica, i) => {
    const stored = `stores ${replica.stored} ${replica.stored === 1 ? "record" : "records"}`;
    cards.children[i].querySelector(".stored").textContent = stored;
    redraw(cards.children[i].querySelector("dl"), contents(view, replica));
  });
}

function card(view, name) {
  const extra = (label, step, title) => stepButton(view, label, step, { title });
  const mergeIn = (from) =>
    extra(`Merge in ${from}`, `merge ${from} into ${name}`, `${name} takes the whole state of ${from}`);
  return element(
    "article",
    { class: `panel replica ${hue(view.names.indexOf(name))}`, id: `replica-${name}` },
    element(
      "div",
      { class: "heading" },
      element("h2", {}, `Replica ${name}`),
      element("span", { class: "stored" }),
    ),
    element("dl", { tabindex: -1 }),
    writeForm(view, name),
    element(
      "div",
      { class: "extras" },
      view.names.filter((from) => from !== name).map(mergeIn),
      extra("Save", `save ${name}`, `Takes a backup of ${name}`),
      extra("Restore", `restore ${name}`, `Returns ${name} to its backup`),
    ),
  );
}

function contents(view, { name, members, live, removed, maxima }) {
  const row = (label, kind, items) => [
    element("dt", {}, label),
    element("dd", { class: kind }, items.length ? items : element("span", { class: "none" }, "none")),
  ];
  // A chip for each value, since a value may hold any separator.
  const register = ({ member, values }) =>
    element("span", { class: "entry" }, element("bdi", {}, member), "=", values.map((text) => chip(text, null)));
  const member = (text) => chip(text, removeButton(view, text, name));
  return [
    isRegister(view.setup)
      ? row("Values", "members", live.map(register))
      : row("Members", "members", members.map(member)),
    row("Live tags", "live", live.map((entry) => liveMember(view, entry))),
    row("Removed", "removed", removed.map((text) => tag(view, text, "gone"))),
    row("Maxima", "maxima", maxima.map((text) => tag(view, text, "plain"))),
  ].flat();
}

const chip = (text, button) => element("span", { class: "chip" }, element("bdi", {}, text), button);

const removeButton = (view, member, name) =>
  view.setup.policy === "grow-only"
    ? null
    : stepButton(view, "×", `remove ${quote(member)} at ${name}`);

function liveMember(view, { member, tags, remove_marks }) {
  const mark = (text) =>
    remove_marks.includes(text) ? tag(view, `${text} remove`, "against") : tag(view, text);
  return element("span", { class: "entry" }, element("bdi", {}, member), tags.map(mark));
}

function writeForm({ setup, take }, name) {
  const field = (role) =>
    element("input", {
      "data-key": `${role} ${name}`,
      "aria-label": `${role} at ${name}`,
      placeholder: role,
      required: "",
      autocomplete: "off",
      autocapitalize: "off",
      spellcheck: "false",
    });
  const button = (label) => {
    const value = label.toLowerCase();
    return element("button", { value, "data-key": `${value} ${name}` }, label);
  };
  const fields = (isRegister(setup) ? ["key", "value"] : ["member"]).map(field);
  const buttons = (isRegister(setup) ? ["Put"] : ["Add", "Remove"]).map(button);
  const onsubmit = async (event) => {
    event.preventDefault();
    const typed = fields.map((field) => field.value.trim());
    event.target.reset();
    if (fields.includes(document.activeElement)) fields[0].focus();
    const isTaken = await take(`${event.submitter.value} ${typed.map(quote).join(" ")} at ${name}`, typed);
    if (isTaken || fields.some((field) => field.value)) return;
    fields.forEach((field, i) => (field.value = typed[i]));
  };
  return element("form", { onsubmit }, fields, buttons);
}

function drawQueue(view) {
  const { queue } = view.frame;
  const rows = queue.slice(0, MOST_QUEUED).map((message) => queued(view, message));
  const note = (text) => rows.push(element("li", { class: "none" }, text));
  if (queue.length === 0) note("The queue is empty.");
  if (queue.length > MOST_QUEUED) note(`${queue.length - MOST_QUEUED} more wait behind these.`);
  redraw(byId("queue"), rows);
}

function queued(view, { message, is_copy, from, to, summary, blocked }) {
  const button = (label, attributes) =>
    stepButton(view, label, `${label.toLowerCase()} ${message} to ${to}`, attributes);
  return element(
    "li",
    {},
    element(
      "div",
      { class: "about" },
      element("span", { class: `tag ${hue(view.names.indexOf(from))}` }, message),
      element("strong", {}, ` ${from} → ${to} `),
      blocked ? element("span", { class: "badge wait" }, "partitioned") : null,
      element("small", {}, summary),
    ),
    element(
      "div",
      { class: "actions" },
      button("Deliver", { "aria-disabled": blocked }),
      // A copy keeps the gap, so that each button is where it was in the row before.
      button("Duplicate", is_copy ? { class: "absent" } : {}),
      button("Drop"),
    ),
  );
}

function link(view, [a, b]) {
  const isCut = view.frame.partitions.some(([x, y]) => x === a && y === b);
  const label = isCut ? "Heal" : "Partition";
  return element(
    "li",
    {},
    element(
      "div",
      { class: "about" },
      element("strong", {}, `${a} ↔ ${b} `),
      element("span", { class: `badge ${isCut ? "wait" : "yes"}` }, isCut ? "partitioned" : "open"),
    ),
    stepButton(view, label, `${label.toLowerCase()} ${a} ${b}`, { "data-key": `link ${a} ${b}` }),
  );
}

/** Only the last invariant may be a no without anything being wrong. */
export const moodOf = ({ number, holds }) =>
  holds ? "yes" : number === INVARIANTS.length ? "wait" : "no";

function verdict(invariant) {
  const { number, holds, step, cause } = invariant;
  const [name, claim] = INVARIANTS[number - 1];
  return element(
    "li",
    { id: `invariant-${number}`, class: moodOf(invariant) },
    element(
      "div",
      { class: "about" },
      `${number}. ${name}`,
      element("small", {}, holds ? claim : `Step ${step}: ${cause}.`),
    ),
    element("span", { class: `badge ${moodOf(invariant)}` }, holds ? "yes" : "no"),
  );
}

/** An invariant in brief, beside the Next button. */
function light(invariant) {
  const { number, holds } = invariant;
  const title = `${INVARIANTS[number - 1][0]}: ${holds ? "yes" : "no"}`;
  const attributes = { class: `badge ${moodOf(invariant)}`, title, role: "img", "aria-label": title };
  return element("span", attributes, `${number} ${holds ? "✓" : "✕"}`);
}
