// Finds words in conversations: in titles, questions, attached files and answers, and in their other versions.
import { element } from "./dom.js";
import { findMessage } from "./versions.js";

const CONTEXT_BEFORE = 14; // Characters, of which the sidebar shows about 35.
const CONTEXT_AFTER = 60;

/** @param {import("./format.js").Message} message */
function textOf({ content, files = [] }) {
  return [content, ...files.flatMap(({ name, text }) => [name, text])].join("\n");
}

/**
 * Matches the words in any letter case, with any white space between them.
 * @param {string} query
 */
export function patternFor(query) {
  const words = query.trim().replace(/[$()*+.?[\\\]^{|}]/g, "\\$&");
  return words ? new RegExp(words.replace(/\s+/g, "\\s+"), "iu") : null;
}

/**
 * @param {import("./format.js").Message[]} messages
 * @param {RegExp} pattern
 */
export function search(messages, pattern) {
  return findMessage(messages, (message) => pattern.test(textOf(message)));
}

/**
 * @param {import("./format.js").Message} message One that matches.
 * @param {RegExp} pattern
 */
export function excerpt(message, pattern) {
  const text = textOf(message);
  const { 0: found = "", index = 0 } = pattern.exec(text) ?? {};
  const end = index + found.length;
  const before = index > CONTEXT_BEFORE ? `…${text.slice(index - CONTEXT_BEFORE, index)}` : text.slice(0, index);
  const after = text.slice(end, end + CONTEXT_AFTER);
  return element("span", { class: "excerpt" }, [before, element("mark", {}, [found]), after]);
}
