// The requests to the lab's server, which holds all the set logic and no state.

/** A refusal has the `line` of the script that it is about, if there is one. */
async function ask(path, body) {
  const response = await fetch(path, body === undefined ? {} : { method: "POST", body }).catch(() => {
    throw new Error(`The lab has stopped. Start it again with \`dotset lab --listen ${location.host}\``);
  });
  const answer = await response.json();
  if (response.ok) return answer;
  throw Object.assign(new Error(answer.error), { line: answer.line });
}

export const fetchCatalog = () => ask("/catalog");
export const run = (script) => ask("/run", script);

export async function readStory(source) {
  const story = await ask("/story", source).catch(({ line, message }) => {
    throw new Error(`The script cannot be loaded: ${line ? `line ${line}: ` : ""}${message}`);
  });
  return { ...story, source };
}

/** A file's text, in the encodings that `dotset lab run` takes. */
export async function readText(file, maxBytes) {
  const refusal = (cause) => new Error(`${file.name} cannot be loaded: ${cause}`);
  if (file.size > 2 * maxBytes) throw refusal(`a script has at most ${maxBytes} bytes`);
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.subarray(0, 2)];
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    throw refusal("a script is UTF-8 text, or UTF-16 with a byte-order mark");
  }
}
