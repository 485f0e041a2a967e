#!/usr/bin/env node
// One answer from the WebAssembly module, with the native program's main flags.
import { readFileSync } from "node:fs";
import { load } from "./index.mjs";

/** @type {Record<string, (text: string) => unknown>} */
const READERS = {
  TEXT: (text) => text,
  FILE: (path) => readFileSync(path === "-" ? 0 : path, "utf8"),
  JSON: JSON.parse,
  N: (text) => {
    if (text.trim() === "" || !Number.isFinite(Number(text))) throw new Error(`'${text}' is not a number`);
    return Number(text);
  },
};

// Spellings, the kind of value or the value itself, where it goes, and help.
/** @type {[string, string | boolean, "own" | "load" | "request", string, string][]} */
const FLAGS = [
  ["-m --model", "TEXT", "own", "model", "A GGUF file, or any shard of one"],
  ["-p --prompt", "TEXT", "own", "prompt", "The prompt"],
  ["-f --file", "FILE", "own", "prompt", "The prompt from a file; - is standard input"],
  ["-sys --system-prompt", "TEXT", "own", "system", "The system prompt"],
  ["-no-cnv --no-conversation", true, "own", "raw", "Continue the prompt as raw text"],
  ["-n --predict --n-predict", "N", "request", "max_tokens", "Most tokens in the answer"],
  ["--temp --temperature", "N", "request", "temperature", "0 takes the likeliest token"],
  ["--top-k", "N", "request", "top_k", "Keep the N likeliest tokens"],
  ["--top-p", "N", "request", "top_p", "Keep the likeliest tokens up to this probability"],
  ["--min-p", "N", "request", "min_p", "Drop tokens less likely than N times the likeliest"],
  ["--repeat-penalty", "N", "request", "repeat_penalty", "Scale down the logits of recent tokens"],
  ["-s --seed", "N", "request", "seed", "The same seed gives the same answer"],
  ["--ignore-eos", true, "request", "ignore_eos", "Ban every end token"],
  ["-j --json-schema", "JSON", "request", "json_schema", "Answer in JSON that fits this schema"],
  ["--grammar", "TEXT", "request", "grammar", "Answer within this GBNF grammar"],
  ["-t --threads", "N", "load", "threads", "Threads"],
  ["-c --ctx-size", "N", "load", "context", "Most tokens in the prompt and the answer"],
  ["-ub --ubatch-size", "N", "load", "batch", "Most tokens in one step"],
  ["-ctk --cache-type-k", "TEXT", "load", "cache_type_k", "f16, q8_0, turbo4 or turbo3"],
  ["-ctv --cache-type-v", "TEXT", "load", "cache_type_v", "The same for values"],
  ["--sparsity", "N", "load", "sparsity", "Skip two thirds of N of the FFN's weights"],
  ["--calibration", "TEXT", "load", "calibration", "The file of `inference-x calibrate`"],
  ["--chat-template", "TEXT", "load", "chat_template", "A built-in template, or Jinja text"],
  ["--no-repack", false, "load", "repack", "Halve the memory, and run more slowly"],
  ["--no-speculate", false, "load", "speculate", "Do not verify draft tokens"],
  ["-v --verbose", true, "own", "verbose", "Print the speed"],
  ["-h --help", true, "own", "help", "Print this"],
];

class UsageError extends Error {}

/** @param {string[]} words */
function parse(words) {
  /** @type {Record<"own" | "load" | "request", Record<string, any>>} */
  const parsed = { own: {}, load: {}, request: { max_tokens: -1 } };
  for (let word = words.shift(); word !== undefined; word = words.shift()) {
    const [, name, attached] = word.match(/^(--[^=]*)=(.*)$/s) ?? ["", word];
    const flag = FLAGS.find(([spellings]) => spellings.split(" ").includes(name));
    if (!flag) throw new UsageError(`${name} is not a flag here; see --help`);
    const [, kind, group, key] = flag;
    const text = typeof kind === "string" ? (attached ?? words.shift()) : "";
    if (text === undefined) throw new UsageError(`${name} needs a value`);
    try {
      parsed[group][key] = typeof kind === "string" ? READERS[kind](text) : kind;
    } catch (error) {
      throw new UsageError(`${name}: ${/** @type {Error} */ (error).message}`);
    }
  }
  return parsed;
}

async function main() {
  const { own, load: options, request } = parse(process.argv.slice(2));
  if (own.help) {
    console.log("Usage: cli.mjs -m MODEL -p TEXT [FLAG]...\n");
    for (const [spellings, kind, , , help] of FLAGS)
      console.log(
        `  ${`${spellings.replaceAll(" ", ", ")} ${typeof kind === "string" ? kind : ""}`.padEnd(34)}${help}`,
      );
    return;
  }
  if (!own.model || own.prompt === undefined) throw new UsageError("give -m MODEL and -p TEXT; see --help");
  const model = await load(own.model, options);
  const system = own.system === undefined ? [] : [{ role: "system", content: own.system }];
  const asked = own.raw ? { prompt: own.prompt } : { messages: [...system, { role: "user", content: own.prompt }] };
  const chat = model.chat({ ...request, ...asked });
  for await (const { kind, text } of chat) {
    const stream = kind === "thinking" ? process.stderr : process.stdout;
    // A model must not steer the terminal.
    stream.write(stream.isTTY ? text.replace(/[^\P{Cc}\n\t]/gu, " ") : text);
  }
  process.stdout.write("\n");
  const { prompt_per_second: read, predicted_per_second: written } = (await chat.reply()).timings;
  if (own.verbose) console.error(`prompt ${read.toFixed(1)} tokens/s, answer ${written.toFixed(1)} tokens/s`);
}

process.stdout.on("error", () => process.exit(1)); // the reader has gone
await main().catch((error) => {
  console.error(`error: ${error.message}`);
  process.exitCode = error instanceof UsageError ? 2 : 1;
});
