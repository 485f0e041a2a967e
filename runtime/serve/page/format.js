// The stored and exported formats, which docs/chat-page.md describes. Every later release must read version 1.

/**
 * An answer's `finish` is the server's finish_reason, or "stopped" or "error". It has none while it is being written.
 * @typedef {{role: "user" | "assistant", content: string, reasoning_content?: string, finish?: string,
 *   timings?: import("./api.js").Timings}} Message
 * @typedef {{title: string, updated: number, messages: Message[]}} Conversation
 */

const VERSION = 1;
const EXPORT_NAME = "inference-x-conversations";

/** @param {object} fields */
export function writeRecord(fields) {
  return JSON.stringify({ version: VERSION, ...fields });
}

/**
 * Throws the end of a sentence that starts with what was being read.
 * @param {string} text
 * @returns {Record<string, unknown>}
 */
export function readRecord(text) {
  let record;
  try {
    record = JSON.parse(text);
  } catch {
    throw new Error("is not valid JSON");
  }
  if (record?.version > VERSION) throw new Error("comes from a newer version of inference-x");
  if (record?.version !== VERSION) throw new Error("is not in the chat page’s format");
  return record;
}

/** @param {Partial<Message> | null} message */
function isMessage(message) {
  return (
    (message?.role === "user" || message?.role === "assistant") &&
    typeof message.content === "string" &&
    [message.reasoning_content, message.finish].every((text) => text === undefined || typeof text === "string")
  );
}

/**
 * Checks a conversation, and leaves out whatever else the object has.
 * @param {Record<string, unknown> | null} fields
 * @returns {Conversation}
 */
export function toConversation(fields) {
  const { title, updated, messages } = fields ?? {};
  if (typeof title === "string" && typeof updated === "number" && Number.isFinite(updated)) {
    if (Array.isArray(messages) && messages.every(isMessage)) return { title, updated, messages };
  }
  throw new Error("has a damaged conversation");
}

/** @param {Conversation[]} conversations */
export function writeExport(conversations) {
  const fields = { format: EXPORT_NAME, version: VERSION, conversations: conversations.map(toConversation) };
  return JSON.stringify(fields, null, 2);
}

/** @param {string} text */
export function readExport(text) {
  const { format, conversations } = readRecord(text);
  if (format !== EXPORT_NAME || !Array.isArray(conversations)) throw new Error("is not in the chat page’s format");
  return conversations.map(toConversation);
}
