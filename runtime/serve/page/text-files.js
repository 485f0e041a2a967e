// Text files in questions.
import { element, iconButton } from "./dom.js";
import { fenced } from "./markdown.js";

/** @typedef {import("./format.js").TextFile} TextFile */

const MAX_BYTES = 1_000_000; // Some 250,000 tokens, and a fifth of the browser's storage.

/**
 * Throws the end of a sentence that starts with the file's name.
 * @param {File} file
 * @returns {Promise<TextFile>}
 */
export async function readTextFile(file) {
  if (file.size > MAX_BYTES) throw new Error("is larger than 1 MB");
  // Unlike file.text(), this follows a byte order mark to UTF-16.
  const text = await new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error("cannot be read"));
    reader.readAsText(file);
  });
  if (text.includes("\0") || text.includes("\uFFFD")) throw new Error("is not text in UTF-8 or UTF-16");
  if (!text.trim()) throw new Error("is empty");
  return { name: file.name, text: text.replace(/\r\n?/g, "\n") };
}

/**
 * The files come first, so that an edited question finds them in the prefix cache.
 * @param {string} question
 * @param {TextFile[]} files
 */
export function withFiles(question, files) {
  const quoted = files.map(({ name, text }) => `File: ${name}\n${fenced(text)}`);
  return [...quoted, question].filter(Boolean).join("\n\n");
}

/**
 * Each unfolds to show its text.
 * @param {TextFile[]} files
 * @param {(index: number) => void} [remove] Given if they may be removed.
 */
export function fileList(files, remove) {
  const items = files.map(({ name, text }, index) => {
    const count = text.replace(/\n$/, "").split("\n").length;
    const lines = element("small", {}, [count === 1 ? "1 line" : `${count.toLocaleString("en")} lines`]);
    const summary = element("summary", {}, [element("bdi", {}, [name]), lines]);
    const details = element("details", {}, [summary, element("pre", { tabindex: "0" }, [text])]);
    return element("li", {}, [details, remove ? iconButton("close", `Remove ${name}`, () => remove(index)) : ""]);
  });
  return element("ul", { class: "files" }, items);
}
