// Draws a frame. Text reaches the page only as text nodes and attribute values, never as markup.

export const byId = (id) => document.getElementById(id);

export function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = value;
    else node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child !== null));
  return node;
}

export const element = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);

/** The class that gives a replica, and all that it writes, its colour. */
export const hue = (index) => `hue-${index % 3}`;

/** Any text as one word of a script. */
const quote = (text) => `"${text.replace(/["\\]/g, "\\$&")}"`;

/** What is typed into each field, so that it outlasts a redraw. */
const drafts = new Map();

/** Shows `frame`. Its controls call `take` with a line of script. */
export function drawFrame(frame, policy, take) {
  const focused = document.activeElement?.dataset.key;
  const names = frame.replicas.map((replica) => replica.name);
  const view = { frame, policy, take, names };
  const pairs = names.flatMap((a, i) => names.slice(i + 1).map((b) => [a, b]));
  const queue = frame.queue.map((message) => queued(view, message));
  byId("replicas").replaceChildren(...frame.replicas.map((replica) => card(view, replica)));
  byId("queue").replaceChildren(...queue);
  if (!queue.length) byId("queue").append(element("li", { class: "none" }, "The queue is empty."));
  byId("links").replaceChildren(...pairs.map((pair) => link(view, pair)));
  byId("invariants").replaceChildren(...frame.invariants.map(verdict));
  if (focused) refocus(focused);
}

/** Returns the focus to the same control, or to the nearest useful one if that has gone. */
function refocus(key) {
  const find = (selector) => document.querySelector(selector);
  const nearest = key.startsWith("remove ")
    ? find(`[data-key="member ${key.split(" ").at(-1)}"]`)
    : (find("#queue button") ?? byId("queue-title"));
  (find(`[data-key="${CSS.escape(key)}"]`) ?? nearest).focus({ preventScroll: true });
}

function stepButton({ take }, label, step, attributes = {}) {
  const defaults = { type: "button", "data-key": step, "aria-label": step };
  return element("button", { ...defaults, onclick: () => take(step), ...attributes }, label);
}

function tag({ names }, text, kind = "") {
  const writer = names.findIndex((name) => text.startsWith(name));
  return element("span", { class: `tag ${hue(writer)} ${kind}` }, text);
}

function card(view, { name, members, live, removed, maxima, stored }) {
  const isRegister = view.policy === "multi-value";
  const row = (label, kind, items) => [
    element("dt", {}, label),
    element("dd", { class: kind }, items.length ? items : element("span", { class: "none" }, "none")),
  ];
  const shown = isRegister
    ? live.map(({ member, values }) => chip(`${member} = ${values.join(", ")}`, null))
    : members.map((member) => chip(member, removeButton(view, member, name)));
  return element(
    "article",
    { class: `panel replica ${hue(view.names.indexOf(name))}`, id: `replica-${name}` },
    element(
      "div",
      { class: "heading" },
      element("h2", {}, `Replica ${name}`),
      element("span", {}, `stores ${stored} ${stored === 1 ? "record" : "records"}`),
    ),
    element(
      "dl",
      {},
      row(isRegister ? "Values" : "Members", "members", shown),
      row("Live tags", "live", live.map((entry) => liveMember(view, entry))),
      row("Removed", "removed", removed.map((text) => tag(view, text, "gone"))),
      row("Maxima", "maxima", maxima.map((text) => tag(view, text, "plain"))),
    ),
    writeForm(view, name, isRegister),
    element(
      "div",
      { class: "extras" },
      view.names
        .filter((from) => from !== name)
        .map((from) => stepButton(view, `Merge in ${from}`, `merge ${from} into ${name}`)),
      stepButton(view, "Save", `save ${name}`),
      stepButton(view, "Restore", `restore ${name}`),
    ),
  );
}

const chip = (text, button) => element("span", { class: "chip" }, element("bdi", {}, text), button);

const removeButton = (view, member, name) =>
  view.policy === "grow-only" ? null : stepButton(view, "×", `remove ${quote(member)} at ${name}`);

function liveMember(view, { member, tags, remove_marks }) {
  const mark = (text) =>
    remove_marks.includes(text) ? tag(view, `${text} remove`, "against") : tag(view, text);
  return element("span", { class: "entry" }, element("bdi", {}, member), tags.map(mark));
}

function writeForm({ take }, name, isRegister) {
  const field = (role, placeholder) => {
    const key = `${role} ${name}`;
    return element("input", {
      "data-key": key,
      "aria-label": `${placeholder} at ${name}`,
      placeholder,
      value: drafts.get(key) ?? "",
      required: "",
      pattern: ".*\\S.*",
      autocomplete: "off",
      autocapitalize: "off",
      spellcheck: "false",
      oninput: (event) => drafts.set(key, event.target.value),
    });
  };
  const fields = isRegister
    ? [field("member", "key"), field("value", "value")]
    : [field("member", "member")];
  const button = (label) => {
    const value = label.toLowerCase();
    return element("button", { value, "data-key": `${value} ${name}` }, label);
  };
  const onsubmit = (event) => {
    event.preventDefault();
    const words = fields.map((field) => quote(field.value.trim()));
    take(`${event.submitter.value} ${words.join(" ")} at ${name}`);
  };
  return element("form", { onsubmit }, fields, (isRegister ? ["Put"] : ["Add", "Remove"]).map(button));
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
      is_copy ? null : button("Duplicate"),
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

function verdict({ number, name, holds, step, cause }) {
  // Only the last invariant may be a no without anything being wrong.
  const mood = holds ? "yes" : name === "Converged" ? "wait" : "no";
  return element(
    "li",
    { id: `invariant-${number}`, class: mood },
    element(
      "div",
      { class: "about" },
      `${number}. ${name}`,
      holds ? null : element("small", {}, `Step ${step}: ${cause}.`),
    ),
    element("span", { class: `badge ${mood}` }, holds ? "yes" : "no"),
  );
}
