// Text reaches the page only as text nodes and attribute values, never as markup.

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

/** The text, with what stands between backticks set as code. */
export const prose = (text) =>
  text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? element("code", {}, part) : part));

/**
 * Replaces the children of `list`. If one of its buttons had the focus and has gone, the focus goes
 * to the like button that took its place, or else to the list.
 */
export function redraw(list, children) {
  const focused = list.contains(document.activeElement) ? document.activeElement : null;
  const buttons = () => [...list.querySelectorAll("button")];
  const alike = () => buttons().filter((button) => button.textContent === focused?.textContent);
  const place = alike().indexOf(focused);
  list.replaceChildren(...children);
  if (place < 0) return;
  const same = buttons().find((button) => button.dataset.key === focused.dataset.key);
  const next = same ?? alike()[place] ?? alike().at(-1) ?? list;
  next.focus({ preventScroll: true });
  next.scrollIntoView({ block: "nearest" });
}

/** Runs `draw`, and scrolls so that the row that replaces the one in use has its buttons under the pointer. */
export function holdStill(draw) {
  const row = document.activeElement?.closest("li");
  const list = row?.parentElement;
  const place = [...(list?.children ?? [])].indexOf(row);
  const top = () => list?.children[place]?.querySelector("button")?.getBoundingClientRect().top;
  const before = top();
  draw();
  if (top() !== undefined) scrollBy(0, top() - before);
}

/** Browsers count clicks up to half a second apart as one gesture, but people mean the slower ones. */
const DOUBLE_CLICK_MS = 300;

/**
 * Ignores the second half of a double click, and a held Enter, on the controls that match `selector`.
 * The first press has moved another button under the pointer or the focus.
 */
export function ignoreBounces(root, selector) {
  let lastClick = -Infinity;
  const guard = (type, isBounce) => {
    const listener = (event) => {
      if (!event.target.closest(selector) || !isBounce(event)) return;
      event.preventDefault();
      event.stopPropagation();
    };
    root.addEventListener(type, listener, { capture: true });
  };
  guard("keydown", ({ repeat, key }) => repeat && key === "Enter");
  guard("click", ({ detail, timeStamp }) => {
    const isBounce = detail > 1 && timeStamp - lastClick < DOUBLE_CLICK_MS;
    if (!isBounce) lastClick = timeStamp;
    return isBounce;
  });
}
