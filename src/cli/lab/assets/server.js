// The requests to the lab's server, which holds all the set logic and no state.

/** The server's no to a script, in words for its author. It may name a `line` and an `obstacle`. */
export class Refusal extends Error {}

async function ask(path, body) {
  const response = await fetch(path, body === undefined ? {} : { method: "POST", body }).catch(() => {
    throw new Error(`The lab has stopped. To start it again, run: dotset lab --listen ${location.host}`);
  });
  const answer = await response.json().catch(() => null);
  if (!answer || response.status >= 500) throw new Error("The lab failed to answer. Nothing has changed.");
  if (response.ok) return answer;
  throw Object.assign(new Refusal(answer.error), { line: answer.line, obstacle: answer.obstacle });
}

const freePlay = (...replicas) => ({
  name: `free-${replicas.length}`,
  title: `Free play with ${replicas.length} replicas`,
  intro: "Write at any replica, then decide which messages arrive, when, and how often.",
  replicas,
  setup: { kernel: "compact", policy: "add-wins", flaw: null },
  steps: [],
});

/** The stories, each menu's names and the limits, once `fetchCatalog` has returned. */
export let catalog;

export async function fetchCatalog() {
  const { kernels, policies, flaws, stories, ...limits } = await ask("/catalog");
  catalog = {
    stories: [...stories, freePlay("A", "B"), freePlay("A", "B", "C")],
    menus: { kernel: kernels, policy: policies, flaw: ["none", ...flaws] },
    limits,
  };
}

export const run = (script) => ask("/run", script);

/** `explain` puts a refusal in words that suit where the script came from. */
export async function readStory(source, explain) {
  const story = await ask("/story", source).catch((error) => {
    throw error instanceof Refusal ? new Error(explain(error)) : error;
  });
  return { ...story, source };
}

/** The story in a file, in the encodings that `dotset lab run` takes. */
export async function readFile(file) {
  const explain = ({ line, message }) =>
    `${file.name} cannot be loaded: ${line ? `line ${line}: ` : ""}${message}.`;
  const refuse = (message) => new Error(explain({ message }));
  const { max_bytes } = catalog.limits;
  if (file.size > 2 * max_bytes) throw refuse(`a script has at most ${max_bytes} bytes`);
  const buffer = await file.arrayBuffer().catch(() => {
    throw refuse("the browser cannot read it");
  });
  const bytes = new Uint8Array(buffer);
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.subarray(0, 2)];
  try {
    return readStory(new TextDecoder(encoding, { fatal: true }).decode(bytes), explain);
  } catch {
    throw refuse("a script is UTF-8 text, or UTF-16 with a byte-order mark");
  }
}
