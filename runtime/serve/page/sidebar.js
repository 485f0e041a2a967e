// The list of conversations, which is a drawer on a narrow screen, and their export and import.
import { byId, element, iconButton, isComposing, textButton } from "./dom.js";
import { readExport, writeExport } from "./format.js";
import { showNotice } from "./notices.js";
import { excerpt, patternFor, search } from "./search.js";
import { chats, importChats, newestFirst, saveChat } from "./store.js";

/**
 * @typedef {import("./store.js").Chat} Chat
 * @typedef {NonNullable<ReturnType<typeof search>>} Found
 * @typedef {{open: (chat?: Chat) => void, openAt: (chat: Chat, found: Found) => void, remove: (chat: Chat) => void,
 *   changed: () => void}} Actions
 */

const list = byId("chats", HTMLElement);
const query = byId("search", HTMLInputElement);
const menu = byId("menu", HTMLElement);
const newButton = byId("new-chat", HTMLElement);

/** @param {boolean} open */
function setDrawer(open) {
  if (document.body.classList.contains("drawer") === open) return;
  document.body.classList.toggle("drawer", open);
  byId("main", HTMLElement).inert = open;
  menu.setAttribute("aria-expanded", `${open}`);
  (open ? newButton : menu).focus();
}

function exportAll() {
  const href = URL.createObjectURL(new Blob([writeExport(newestFirst())], { type: "application/json" }));
  element("a", { href, download: `inference-x-${new Date().toISOString().slice(0, 10)}.json` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {File} file */
async function importFile(file) {
  try {
    const conversations = readExport(await file.text());
    const added = importChats(conversations);
    const rest = added < conversations.length ? " The rest were here already." : "";
    showNotice("import", `Imported ${added} of ${conversations.length} conversations.${rest}`, "status");
  } catch (error) {
    showNotice("import", `Nothing was imported: ${file.name} ${/** @type {Error} */ (error).message}.`);
  }
}

export class Sidebar {
  #renaming = false;

  /** @param {Actions} actions */
  constructor(actions) {
    this.actions = actions;
    const picker = byId("import-file", HTMLInputElement);
    menu.onclick = () => setDrawer(true);
    byId("scrim", HTMLElement).onclick = () => setDrawer(false);
    matchMedia("(max-width: 760px)").onchange = () => setDrawer(false);
    addEventListener("keydown", (event) => event.key === "Escape" && setDrawer(false));
    newButton.onclick = () => this.#open();
    query.oninput = actions.changed;
    byId("export", HTMLElement).onclick = exportAll;
    byId("import", HTMLElement).onclick = () => picker.click();
    picker.onchange = async () => {
      if (picker.files?.[0]) await importFile(picker.files[0]);
      picker.value = "";
      setDrawer(false);
      actions.changed();
    };
  }

  /**
   * @param {Chat} current
   * @param {number} unreadable
   */
  show(current, unreadable) {
    const note = byId("unreadable", HTMLElement);
    note.hidden = unreadable === 0;
    note.textContent = `Not shown: ${unreadable} damaged or from a newer version. They are left as they are.`;
    if (this.#renaming) return;
    const pattern = patternFor(query.value);
    const rows = newestFirst().flatMap((chat) => {
      const found = pattern && search(chat.messages, pattern);
      if (pattern && !found && !pattern.test(chat.title)) return [];
      return [this.#row(chat, chat === current, found ? excerpt(found.messages[found.index], pattern) : "")];
    });
    byId("no-match", HTMLElement).hidden = !pattern || rows.length > 0;
    // Rows that stay keep the keyboard's focus, and a click that has begun on them.
    const old = Array.from(list.children);
    for (const [i, row] of rows.entries()) {
      if (!old[i]) list.append(row);
      else if (!row.isEqualNode(old[i])) old[i].replaceWith(row);
    }
    for (const row of old.slice(rows.length)) row.remove();
  }

  /** @param {Chat} [chat] */
  #open(chat) {
    setDrawer(false);
    const pattern = patternFor(query.value);
    const found = chat && pattern && search(chat.messages, pattern);
    if (found) this.actions.openAt(chat, found);
    else this.actions.open(chat);
  }

  /**
   * @param {Chat} chat
   * @param {boolean} isCurrent
   * @param {Node | string} match
   */
  #row({ id, title, turn, unsaved }, isCurrent, match) {
    // Handlers look the chat up, because another tab may have replaced it since.
    const name = textButton(title || "Untitled", "title", () => this.#open(chats.get(id)));
    name.append(match);
    name.setAttribute("aria-current", `${isCurrent}`);
    name.classList.toggle("active", Boolean(turn));
    const remove = () => {
      const chat = confirm(`Delete “${title}”?`) && chats.get(id);
      if (chat) this.actions.remove(chat);
    };
    const row = element("li", { "data-id": id }, [
      name,
      unsaved ? element("small", {}, ["not saved"]) : "",
      iconButton("edit", `Rename ${title}`, () => this.#rename(row, id, title)),
      iconButton("delete", `Delete ${title}`, remove),
    ]);
    return row;
  }

  /**
   * @param {HTMLElement} row
   * @param {string} id
   * @param {string} title
   */
  #rename(row, id, title) {
    const field = element("input", { "aria-label": "Title", value: title, maxlength: "200" });
    /** @param {string} newTitle */
    const finish = (newTitle) => {
      field.onblur = null;
      this.#renaming = false;
      const chat = chats.get(id);
      if (chat && newTitle && newTitle !== title) saveChat(Object.assign(chat, { title: newTitle }));
      this.actions.changed();
    };
    field.onblur = () => finish(field.value.trim());
    field.onkeydown = (event) => {
      if (isComposing(event) || (event.key !== "Enter" && event.key !== "Escape")) return;
      event.preventDefault();
      event.stopPropagation();
      finish(event.key === "Enter" ? field.value.trim() : title);
      list
        .querySelector(`[data-id="${CSS.escape(id)}"]`)
        ?.querySelector("button")
        ?.focus();
    };
    this.#renaming = true;
    row.replaceChildren(field);
    field.focus();
    field.select();
  }
}
