// Runs the module that is named on the command line. A panic in it traps, and so fails the run.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

const bytes = readFileSync(process.argv[2]);
// The linker keeps this panic's text if any path, taken or not, reads a clock.
assert(!bytes.includes("time not implemented on this platform"), "the module reads a clock");
const { instance } = await WebAssembly.instantiate(bytes);
assert.equal(instance.exports.main(0, 0), 0);
console.log("the engines converged");
