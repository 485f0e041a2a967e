// Messages above the composer. There is one for each topic, so a failed request cannot hide a failed save.
import { byId, element, iconButton } from "./dom.js";

/** @typedef {"server" | "storage" | "settings" | "import" | "attachments"} Topic */

/** @param {Topic} topic */
export function clearNotice(topic) {
  document.getElementById(`notice-${topic}`)?.remove();
}

/**
 * @param {Topic} topic
 * @param {string} text
 * @param {"alert" | "status"} role
 */
export function showNotice(topic, text, role = "alert") {
  clearNotice(topic);
  const parts = [element("p", {}, [text]), iconButton("close", "Dismiss", () => clearNotice(topic))];
  byId("notices", HTMLElement).append(element("div", { id: `notice-${topic}`, class: "notice", role }, parts));
}
