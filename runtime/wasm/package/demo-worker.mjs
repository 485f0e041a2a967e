// Holds the demo's model and its conversation. A message has files to open or a question; an empty one means stop.
import { load } from "./index.mjs";

/** @typedef {{ share: number } | import("./index.mjs").Part | { done: string } | { error: string }} News */

/** @type {import("./index.mjs").Model} */
let model;
/** @type {import("./index.mjs").Message[]} */
const messages = [];
let stopper = new AbortController();

const tell = (/** @type {News} */ news) => postMessage(news);
const onProgress = (/** @type {number} */ done, /** @type {number} */ total) => tell({ share: done / total });

/** @param {File[]} files */
async function open(files) {
  model = await load(files, { onProgress });
  return `Ready: ${model.contextSize} tokens of context, ${model.threads} thread${model.threads > 1 ? "s" : ""}.`;
}

/** @param {string} question */
async function answer(question) {
  stopper = new AbortController();
  const asked = { role: "user", content: question };
  const chat = model.chat({ messages: [...messages, asked] }, { onProgress, signal: stopper.signal });
  try {
    for await (const part of chat) tell(part);
  } catch (error) {
    if (!stopper.signal.aborted) throw error;
  }
  const { choices, usage, timings } = await chat.reply();
  messages.push(asked, { role: "assistant", content: choices[0].message?.content ?? "" });
  if (stopper.signal.aborted) return "Stopped.";
  return `${usage.completion_tokens} tokens, ${timings.predicted_per_second.toFixed(1)} a second.`;
}

globalThis.onmessage = (/** @type {MessageEvent} */ { data }) => {
  if (!data.files && !data.question) return stopper.abort();
  (data.files ? open(data.files) : answer(data.question)).then(
    (done) => tell({ done }),
    (error) => tell({ error: error.message }),
  );
};
