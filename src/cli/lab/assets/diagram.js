// The space-time diagram: a line for each replica, a column for each step, an arrow for each
// message that arrived.

import { byId, fill, hue } from "./dom.js";
import { moodOf } from "./view.js";

const COLUMN = 92;
const LANE = 92;
const BAR = 22;
const LEFT = 6;
const TOP = 62;
const LABEL_LENGTH = 14;

const shape = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const x = (step) => LEFT + (step - 0.5) * COLUMN;
const y = (replica) => TOP + replica * LANE;

export function drawDiagram(frame, events) {
  const container = byId("diagram");
  const names = frame.replicas.map((replica) => replica.name);
  const now = events.length + 1;
  const width = Math.max(x(now) + COLUMN / 2, container.clientWidth);
  const steps = events.map((event, i) => ({ ...event, step: i + 1, verb: event.text.split(" ")[0] }));
  const writes = steps.filter((event) => event.message && event.from === event.to);
  const sentAt = new Map(writes.map((event) => [event.message, event.step]));
  const broken = frame.invariants.filter((invariant) => moodOf(invariant) === "no");
  const cutLinks = [...new Set(steps.filter((event) => event.verb === "partition").map(linkOf))];
  const barsTop = y(names.length - 1) + 36;
  const height = barsTop + BAR * cutLinks.length;
  const scene = { names, sentAt, height, broken: broken.map((verdict) => verdict.step) };

  // The names have a drawing of their own, so that they stay while the steps scroll.
  const label = (name, i) => shape("text", { class: `name ${hue(i)}`, x: 2, y: y(i) + 5 }, shorten(name));
  const margin = 12 + 11 * Math.max(...names.map((name) => shorten(name).length));
  byId("lanes").replaceChildren(shape("svg", { width: margin, height }, names.map(label)));
  const lanes = names.map((_, i) =>
    shape("line", { class: `lane ${hue(i)}`, x1: 0, x2: width, y1: y(i), y2: y(i) }),
  );
  const pending = frame.queue.map(({ message, from, to }) => {
    const [author, recipient] = [from, to].map((name) => names.indexOf(name));
    const start = [x(sentAt.get(message.split(" ")[0])), y(author)];
    const end = [x(now), y(recipient) + Math.sign(author - recipient) * LANE * 0.3];
    return arrow(start, end, `pending ${hue(author)}`);
  });
  const description = events.map((event) => event.text).join("; ") || "No steps yet";
  container.replaceChildren(
    shape(
      "svg",
      { width, height, role: "img", "aria-label": description },
      cutLinks.flatMap((link, i) => partitions(names, steps, link, barsTop + BAR * i)),
      lanes,
      pending,
      // Latest first, so that each write lies on top of the arrows that leave it.
      steps.map((event) => drawEvent(scene, event)).reverse(),
    ),
  );
  container.scrollLeft = width;
}

const linkOf = ({ from, to }) => `${Math.min(from, to)} ${Math.max(from, to)}`;

/** A bar for each time that one link was closed. Each link has a row, below all the replicas. */
function partitions(names, steps, link, top) {
  const ofLink = (verb) => steps.filter((event) => event.verb === verb && linkOf(event) === link);
  return ofLink("partition").map(({ step, from, to }) => {
    const end = ofLink("heal").find((heal) => heal.step > step)?.step ?? steps.length + 1;
    return shape(
      "g",
      { class: "cut" },
      shape("rect", { x: x(step), y: top, width: x(end) - x(step), height: BAR - 4, rx: 5 }),
      shape("text", { x: x(step) + 6, y: top + 13 }, shorten(`${names[from]} ↔ ${names[to]} cut`)),
    );
  });
}

function drawEvent(scene, event) {
  const isBroken = scene.broken.includes(event.step);
  const [left, height] = [x(event.step) - COLUMN / 2, scene.height];
  return shape(
    "g",
    { class: hue(event.from) },
    shape("title", {}, event.text),
    isBroken ? shape("rect", { class: "broken", x: left, y: 0, width: COLUMN, height, rx: 6 }) : null,
    shape("text", { class: "step", x: x(event.step), y: 14 }, String(event.step)),
    marks(scene, event),
  );
}

function marks({ sentAt }, { verb, text, message, from, to, step }) {
  const here = [x(step), y(to)];
  const label = (words, offset) => shape("text", { x: x(step), y: y(to) + offset }, shorten(words));
  // The side of the recipient's line that the arrow leaves free.
  const clear = from < to ? 22 : -13;
  const copy = text.split(" ").slice(1, -2).join(" ");
  const source = () => [x(sentAt.get(message)), y(from)];
  switch (verb) {
    case "deliver":
      return [arrow(source(), here, "message"), label(copy, clear)];
    case "drop":
      return [arrow(source(), here, "dropped"), label(`✕ ${copy}`, clear)];
    case "duplicate":
      return [label(`copy ${copy}`, clear)];
    case "merge":
      return [arrow([x(step), y(from)], here, "state"), label("merge", clear)];
    case "partition":
    case "heal":
      return [from, to].flatMap((end) => [
        shape("path", { class: verb, d: `M${x(step)} ${y(end) - 7}v14` }),
        shape("text", { x: x(step), y: y(end) + (end === 0 ? -13 : 22) }, verb),
      ]);
    default:
      return [
        shape("circle", { class: verb, cx: here[0], cy: here[1], r: 6 }),
        label(text.replace(/ at \S+$/, ""), to === 0 ? -13 : 22),
      ];
  }
}

function arrow([x1, y1], [x2, y2], kind) {
  const angle = (Math.atan2(y2 - y1, x2 - x1) * 180) / Math.PI;
  return shape(
    "g",
    { class: `arrow ${kind}` },
    shape("line", { x1, y1, x2, y2 }),
    shape("path", { d: "M1 0l-10 -4.5v9z", transform: `translate(${x2} ${y2}) rotate(${angle})` }),
  );
}

function shorten(text) {
  const letters = [...text];
  return letters.length > LABEL_LENGTH ? `${letters.slice(0, LABEL_LENGTH - 1).join("")}…` : text;
}
