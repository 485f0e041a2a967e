// Conversations in localStorage. Each has its own key, and a tab replaces only the text that it last read or wrote
// there. That one rule protects other tabs' work, newer versions' records and damaged ones.
import { readRecord, toConversation, writeConversation } from "./format.js";
import { clearNotice, showNotice } from "./notices.js";

/**
 * `stored` is what this tab last saw under the key. `turn` is there while an answer is being written.
 * @typedef {import("./format.js").Conversation &
 *   {id: string, stored: string | null, unsaved?: boolean, turn?: import("./turn.js").Turn}} Chat
 */

const PREFIX = "inference-x.conversation.";

/** @type {Map<string, Chat>} */
export const chats = new Map();

// crypto.randomUUID is missing on plain HTTP.
const newId = () => Array.from(crypto.getRandomValues(new Uint32Array(3)), (word) => word.toString(36)).join("");

/** @returns {Chat} */
export function newChat() {
  return { id: newId(), stored: null, title: "", updated: Date.now(), messages: [] };
}

export function newestFirst() {
  return [...chats.values()].sort((a, b) => b.updated - a.updated);
}

/** @returns {Map<string, string>} */
function storedTexts() {
  try {
    const own = Object.entries(localStorage).filter(([key]) => key.startsWith(PREFIX));
    return new Map(own.map(([key, text]) => [key.slice(PREFIX.length), text]));
  } catch {
    return new Map(); // Storage is blocked, which the first save reports.
  }
}

/** Takes in what other tabs have changed, and returns the number of records that cannot be read. */
export function loadChats() {
  const texts = storedTexts();
  for (const [id, chat] of chats) {
    if (!chat.turn && !chat.unsaved && texts.get(id) !== chat.stored) chats.delete(id);
  }
  let unreadable = 0;
  for (const [id, stored] of texts) {
    try {
      if (!chats.has(id)) chats.set(id, { id, stored, ...toConversation(readRecord(stored)) });
    } catch {
      unreadable++;
    }
  }
  return unreadable;
}

/**
 * A chat that cannot be stored stays in this tab, where it can still be exported.
 * @param {Chat} chat
 */
export function saveChat(chat) {
  try {
    const found = localStorage.getItem(PREFIX + chat.id);
    if (found !== null && found !== chat.stored) {
      chats.delete(chat.id);
      Object.assign(chat, { id: newId(), stored: null, title: `${chat.title} (copy)` });
    }
    const { answer, replaced } = chat.turn ?? {};
    const messages = replaced && !answer?.content && !answer?.reasoning_content ? replaced : chat.messages;
    const text = writeConversation(toConversation({ ...chat, messages }));
    localStorage.setItem(PREFIX + chat.id, text);
    Object.assign(chat, { stored: text, unsaved: false });
  } catch (error) {
    chat.unsaved = true;
    const isFull = error instanceof DOMException && error.name === "QuotaExceededError";
    const cause = isFull ? "storage is full. Export your conversations, then delete some" : "storage is blocked";
    showNotice("storage", `Not saved: this browser’s ${cause}.`);
  }
  chats.set(chat.id, chat);
}

/**
 * Also saves the chats that there was no room for.
 * @param {Chat} chat
 */
export function deleteChat(chat) {
  chats.delete(chat.id);
  if (chat.stored !== null && localStorage.getItem(PREFIX + chat.id) === chat.stored) {
    localStorage.removeItem(PREFIX + chat.id);
  }
  clearNotice("storage");
  for (const other of newestFirst()) if (other.unsaved) saveChat(other);
}

/**
 * Adds those that are not here yet, and returns their number.
 * @param {import("./format.js").Conversation[]} conversations
 */
export function importChats(conversations) {
  const known = new Set(newestFirst().map((chat) => JSON.stringify(toConversation(chat))));
  const added = conversations.filter((conversation) => !known.has(JSON.stringify(conversation)));
  for (const conversation of added) saveChat({ ...newChat(), ...conversation });
  return added.length;
}
