// The stored and exported formats, which docs/chat-page.md describes. Every later release must read them all.

/**
 * An answer's `finish` is the server's finish_reason, or "stopped" or "error". It has none while it is being written.
 * versions.js explains `versions`.
 * @typedef {{name: string, text: string}} TextFile
 * @typedef {{role: "user" | "assistant", content: string, images?: string[], files?: TextFile[],
 *   reasoning_content?: string, finish?: string, timings?: import("./api.js").Timings, format?: "json",
 *   versions?: {earlier: Message[][], later: Message[][]}}} Message
 * @typedef {{title: string, updated: number, messages: Message[]}} Conversation
 */

const VERSIONS = [1, 2, 3];
const EXPORT_NAME = "inference-x-conversations";

/**
 * The oldest version that holds them. An earlier page then opens all that it can, and nothing that it would damage.
 * @param {Conversation[]} conversations
 */
function versionFor(conversations) {
  const messages = conversations.flatMap((conversation) => conversation.messages);
  if (messages.some(({ files, versions }) => files || versions)) return 3;
  return messages.some(({ images }) => images) ? 2 : 1;
}

/** @param {object} fields */
export function writeRecord(fields) {
  return JSON.stringify({ version: 1, ...fields });
}

/** @param {Conversation} conversation */
export function writeConversation(conversation) {
  return writeRecord({ version: versionFor([conversation]), ...conversation });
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
  if (record?.version > Math.max(...VERSIONS)) throw new Error("comes from a newer version of inference-x");
  if (!VERSIONS.includes(record?.version)) throw new Error("is not in the chat page’s format");
  return record;
}

/**
 * @param {unknown} list
 * @returns {list is string[]}
 */
export function isPictureList(list) {
  return Array.isArray(list) && list.every((url) => typeof url === "string" && url.startsWith("data:image/"));
}

/**
 * @param {unknown} list
 * @returns {list is TextFile[]}
 */
export function isFileList(list) {
  return Array.isArray(list) && list.every((file) => typeof file?.name === "string" && typeof file.text === "string");
}

/**
 * @param {unknown} list
 * @returns {boolean}
 */
function isVersionList(list) {
  return (
    Array.isArray(list) &&
    list.every((version) => Array.isArray(version) && version.every(isMessage) && version[0] && !version[0].versions)
  );
}

/** @param {Partial<Message> | null} message */
function isMessage(message) {
  return (
    (message?.role === "user" || message?.role === "assistant") &&
    typeof message.content === "string" &&
    (message.images === undefined || (message.role === "user" && isPictureList(message.images))) &&
    (message.files === undefined || (message.role === "user" && isFileList(message.files))) &&
    (message.versions === undefined || [message.versions?.earlier, message.versions?.later].every(isVersionList)) &&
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
  const version = versionFor(conversations);
  const fields = { format: EXPORT_NAME, version, conversations: conversations.map(toConversation) };
  return JSON.stringify(fields, null, 2);
}

/** @param {string} text */
export function readExport(text) {
  const { format, conversations } = readRecord(text);
  if (format !== EXPORT_NAME || !Array.isArray(conversations)) throw new Error("is not in the chat page’s format");
  return conversations.map(toConversation);
}
