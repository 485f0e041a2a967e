// Joins the parts: which conversation is open, and what asking does to it.
import { asServerError, fetchProps } from "./api.js";
import { attachments, focusComposer, giveBack, showBusy, startComposer } from "./composer.js";
import { announce, byId } from "./dom.js";
import { AnswerView, QuestionView, whole } from "./messages.js";
import { chosenModel, listModels, needsChoice, startModels } from "./models.js";
import { clearNotice, showNotice } from "./notices.js";
import { keepingPlace, scrollToEnd, scrollToNode, startScrolling } from "./scroll.js";
import { askForKey, settings, showDefaults, startSettings } from "./settings.js";
import { Sidebar } from "./sidebar.js";
import { chats, deleteChat, loadChats, newChat, saveChat } from "./store.js";
import { Turn } from "./turn.js";
import { addVersion, showVersion } from "./versions.js";

/**
 * @typedef {import("./store.js").Chat} Chat
 * @typedef {import("./format.js").Message} Message
 * @typedef {import("./attachments.js").Attached} Attached
 */

const PAINT_INTERVAL = 50; // Milliseconds. The browser often shares its processor with the model.
// Characters. Laying out more would hold up a frame, but a tab that was hidden is not to play its backlog.
const PAINT_STEP = 160;
const MAX_BACKLOG = 8000;
const TITLE_LENGTH = 60;

const transcript = byId("messages", HTMLElement);
const sidebar = new Sidebar({ open, openAt, remove, changed: refresh });
let current = newChat();
/** @type {(QuestionView | AnswerView)[]} */
let views = [];
let contextSize = 0;
let paintIsDue = false;
let paintCost = 0;

/**
 * @param {string} content
 * @param {Attached} attached
 * @returns {Message}
 */
function question(content, { images, files }) {
  return { role: "user", content, ...(images.length ? { images } : {}), ...(files.length ? { files } : {}) };
}

/**
 * @param {Message} message
 * @param {number} index
 */
function makeView(message, index) {
  /** @type {import("./messages.js").ShowVersion} */
  const show = (chosen, arrow) => switchVersion(index, chosen, arrow);
  if (message.role === "assistant") return new AnswerView(message, () => ask(index, [], () => {}), show);
  /**
   * @param {string} content
   * @param {Attached} attached
   */
  const resend = (content, attached) =>
    ask(index, [question(content, attached)], () => {
      const view = views[index];
      if (view instanceof QuestionView) view.edit(content, attached);
      else giveBack(content, attached);
    });
  return new QuestionView(message, resend, show);
}

/**
 * @param {number} index
 * @param {number} chosen
 * @param {string} arrow
 */
function switchVersion(index, chosen, arrow) {
  if (current.turn) return;
  saveChat(Object.assign(current, { messages: showVersion(current.messages, index, chosen) }));
  refresh();
  const arrows = Array.from(views[index].node.querySelectorAll("button")).filter(
    (button) => button.parentElement?.matches(".versions") && !button.disabled,
  );
  (arrows.find((button) => button.title === arrow) ?? arrows[0])?.focus();
}

function showMessages() {
  const { messages, turn } = current;
  const changed = views.findIndex((view, i) => view.message !== messages[i]);
  if (changed >= 0) for (const view of views.splice(changed)) view.node.remove();
  views = messages.map((message, i) => views[i] ?? makeView(message, i));
  for (const view of views) {
    if (view instanceof AnswerView) view.update(view.message === turn?.answer ? turn : undefined);
    if (!view.node.isConnected) transcript.append(view.node);
  }
  transcript.classList.toggle("busy", Boolean(turn));
}

function paint() {
  paintIsDue = false;
  const view = views.at(-1);
  if (!(view instanceof AnswerView) || !current.turn) return;
  const start = performance.now();
  keepingPlace(() => view.update(current.turn, view.backlog > MAX_BACKLOG ? view.backlog : PAINT_STEP));
  paintCost = performance.now() - start;
  paintIsDue = view.backlog > 0;
  if (paintIsDue) requestAnimationFrame(paint);
}

/** Shows the growing answer soon, and less often if that is slow. */
function schedulePaint() {
  if (paintIsDue) return;
  paintIsDue = true;
  setTimeout(() => requestAnimationFrame(paint), Math.max(PAINT_INTERVAL, 4 * paintCost));
}

/**
 * Resolves once the answer has been shown step by step, since its rest all at once would hold up a frame.
 * @param {typeof current} chat
 */
async function paintedBacklog(chat) {
  while (paintIsDue && chat === current && !document.hidden) {
    await new Promise((resolve) => setTimeout(resolve, PAINT_INTERVAL));
  }
}

function showContext() {
  const timings = current.messages.findLast((message) => message.timings)?.timings;
  const used = Number(timings?.cache_n) + Number(timings?.prompt_n) + Number(timings?.predicted_n);
  const text = `${used ? `${whole(used)} / ` : ""}${whole(contextSize)} context`;
  byId("context", HTMLElement).textContent = contextSize ? text : "";
}

/** Brings the whole page up to date with the store. */
function refresh() {
  const unreadable = loadChats();
  current = chats.get(current.id) ?? (current.messages.length ? newChat() : current);
  const hash = chats.has(current.id) ? `#${current.id}` : "";
  if (location.hash !== hash) history.replaceState(null, "", location.pathname + location.search + hash);
  document.title = current.title ? `${current.title} · inference-x` : "inference-x";
  sidebar.show(current, unreadable);
  keepingPlace(showMessages);
  showBusy(Boolean(current.turn));
  showContext();
}

/** @param {Chat} chat */
function open(chat = newChat()) {
  if (chat !== current && contextSize) clearNotice("server");
  current = chat;
  refresh();
  scrollToEnd();
  focusComposer();
}

/**
 * @param {Chat} chat
 * @param {{messages: Message[], index: number}} found A path through its versions, and a message on it.
 */
function openAt(chat, { messages, index }) {
  const isReachable = !chat.turn || messages === chat.messages;
  if (isReachable) chat.messages = messages;
  open(chat);
  if (isReachable && views[index]) scrollToNode(views[index].node);
}

/** @param {Chat} chat */
function remove(chat) {
  deleteChat(chat);
  chat.turn?.stop();
  refresh();
  focusComposer();
}

/** @param {import("./api.js").ServerError} error */
function report(error) {
  showNotice("server", error.message);
  if (error.needsKey) askForKey();
}

/**
 * Has the model answer the first `kept` messages and any new question. What followed them becomes an earlier version.
 * If nothing comes of it, the conversation is put back as it was, and `restoreText` returns the user's words to where
 * they were typed.
 * @param {number} kept
 * @param {Message[]} asked
 * @param {() => void} restoreText
 */
async function ask(kept, asked, restoreText) {
  const chat = current;
  if (chat.turn) return;
  if (needsChoice()) {
    showNotice("server", "Choose a model first, from the list at the top.");
    restoreText();
    return;
  }
  const before = { messages: chat.messages, updated: chat.updated };
  const turn = new Turn();
  if (kept < chat.messages.length) turn.replaced = chat.messages;
  const messages = addVersion(chat.messages, kept, [...asked, turn.answer]);
  chat.title ||= titleFor(messages[0].content) || messages[0].files?.[0]?.name || "Picture";
  saveChat(Object.assign(chat, { turn, messages, updated: Date.now() }));
  clearNotice("server");
  open(chat);
  announce("Waiting for the answer.");

  const error = await turn.run(messages.slice(0, -1), () => chat === current && schedulePaint());
  await paintedBacklog(chat);
  chat.turn = undefined;
  if (chats.get(chat.id) !== chat) return; // Deleted meanwhile.
  if (turn.isVoid) Object.assign(chat, before);
  if (chat.messages.length) saveChat(chat);
  else deleteChat(Object.assign(chat, { title: "" }));
  if (chat !== current && (error || turn.isVoid)) open(chat);
  else refresh();
  if (turn.isVoid) restoreText();
  announce(error ? "" : turn.answer.finish === "stopped" ? "Stopped." : "The answer is complete.");
  if (error) report(error);
  else if (!contextSize) connect();
  else if (chosenModel()) listModels(settings.key);
}

/** @param {string} question */
function titleFor(question) {
  const start = question.trim().slice(0, 8 * TITLE_LENGTH);
  const characters = Array.from(start.replace(/\s+/g, " "));
  return characters.slice(0, TITLE_LENGTH).join("") + (characters.length > TITLE_LENGTH ? "…" : "");
}

async function connect() {
  try {
    if (!(await listModels(settings.key))) return;
    const props = await fetchProps(settings.key, chosenModel());
    const { model_alias, modalities, default_generation_settings: defaults } = props;
    byId("model", HTMLElement).textContent = model_alias || "inference-x";
    attachments.modelSees = Boolean(modalities?.vision);
    contextSize = defaults?.n_ctx ?? 0;
    showDefaults(defaults?.params ?? {});
    showContext();
    if (chosenModel()) await listModels(settings.key); // Asking about a model has loaded it.
  } catch (error) {
    report(asServerError(error));
  }
}

function openFromAddress() {
  loadChats();
  open(chats.get(location.hash.slice(1)));
}

function saveUnfinished() {
  for (const chat of [...chats.values()]) if (chat.turn) saveChat(chat);
}

startScrolling();
startModels(
  () => {
    clearNotice("server");
    connect();
  },
  () => listModels(settings.key),
);
startSettings(() => {
  clearNotice("server");
  focusComposer();
  connect();
});
startComposer(
  (content, attached) => ask(current.messages.length, [question(content, attached)], () => giveBack(content, attached)),
  () => current.turn?.stop(),
);
addEventListener("storage", refresh);
addEventListener("hashchange", openFromAddress);
addEventListener("pagehide", saveUnfinished);
document.addEventListener("visibilitychange", saveUnfinished); // A phone may discard a hidden tab without a word.
openFromAddress();
connect();
