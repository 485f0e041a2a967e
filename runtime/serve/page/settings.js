// The settings and their dialog. Each is kept as the text of its field, and "" leaves the choice to the server.
import { byId } from "./dom.js";
import { readRecord, writeRecord } from "./format.js";
import { chosenModel } from "./models.js";
import { clearNotice, showNotice } from "./notices.js";
import { withFiles } from "./text-files.js";

const STORAGE_KEY = "inference-x.settings";
const NUMBERS = ["temperature", "top_p", "top_k", "min_p", "max_tokens", "seed"];
const NAMES = [...NUMBERS, "system", "schema", "thinking", "key", "theme"];

const dialog = byId("settings", HTMLDialogElement);
const form = byId("settings-form", HTMLFormElement);
const keyRequest = byId("key-request", HTMLElement);

/** @type {Record<string, string>} */
export const settings = Object.fromEntries(NAMES.map((name) => [name, ""]));

/** @param {string} name */
const field = (name) => /** @type {HTMLInputElement} */ (form.elements.namedItem(name));

/** Throws if what is stored cannot be read, and so must not be replaced. */
function storedSettings() {
  const record = readRecord(localStorage.getItem(STORAGE_KEY) ?? writeRecord({}));
  if (NAMES.some((name) => typeof (record[name] ?? "") !== "string")) throw new Error("is damaged");
  return record;
}

/** @param {(name: string) => string} value */
function apply(value) {
  for (const name of NAMES) settings[name] = value(name);
  document.documentElement.dataset.theme = settings.theme;
  byId("schema-note", HTMLElement).hidden = !settings.schema;
}

function checkSchema() {
  const text = field("schema").value.trim();
  let problem = "";
  try {
    JSON.parse(text || "{}");
    if (text && !text.startsWith("{")) problem = "A schema is a JSON object.";
  } catch (error) {
    problem = `This is not JSON: ${/** @type {Error} */ (error).message}`;
  }
  field("schema").setCustomValidity(problem);
}

/** @param {unknown} error */
function reportStorage(error) {
  const cause =
    error instanceof DOMException
      ? "This browser’s storage is full or blocked"
      : `The record of the settings ${/** @type {Error} */ (error).message}, and is left as it is`;
  showNotice("settings", `${cause}. Changes to the settings last until you leave this page.`);
}

function loadSettings() {
  try {
    const record = storedSettings();
    apply((name) => String(record[name] ?? ""));
  } catch (error) {
    reportStorage(error);
  }
}

function openSettings() {
  for (const name of NAMES) field(name).value = settings[name];
  checkSchema();
  keyRequest.hidden = true;
  dialog.showModal();
}

export function askForKey() {
  if (!dialog.open) openSettings();
  keyRequest.textContent = settings.key ? "The server refused this key." : "This server needs an API key.";
  keyRequest.hidden = false;
  field("key").focus();
  field("key").select();
}

/** @param {Record<string, unknown>} defaults The server's. */
export function showDefaults(defaults) {
  for (const name of NUMBERS) {
    const value = defaults[name];
    // Values out of a field's range stand for "no limit" and "random", which index.html has already.
    const { min, max } = field(name);
    if (typeof value !== "number" || value < Number(min) || value > Number(max || value)) continue;
    field(name).placeholder = `${Number.isInteger(value) ? value : Number(value.toPrecision(6))}`;
  }
}

/** @param {import("./format.js").Message[]} history */
export function requestFields(history) {
  const system = settings.system.trim() ? [{ role: "system", content: settings.system }] : [];
  const messages = history.map(({ role, content: typed, images, files, reasoning_content }) => {
    const content = withFiles(typed, files ?? []);
    const parts = images?.map((url) => ({ type: "image_url", image_url: { url } }));
    return { role, content: parts ? [...parts, { type: "text", text: content }] : content, reasoning_content };
  });
  const json_schema = settings.schema && { name: "answer", schema: JSON.parse(settings.schema) };
  return {
    model: chosenModel(),
    messages: [...system, ...messages],
    ...Object.fromEntries(NUMBERS.filter((name) => settings[name]).map((name) => [name, Number(settings[name])])),
    ...(json_schema ? { response_format: { type: "json_schema", json_schema } } : {}),
    ...(settings.thinking ? { chat_template_kwargs: { enable_thinking: settings.thinking === "on" } } : {}),
  };
}

/** @param {() => void} onSave */
export function startSettings(onSave) {
  loadSettings();
  addEventListener("storage", (event) => event.key === STORAGE_KEY && loadSettings());
  byId("open-settings", HTMLElement).onclick = openSettings;
  byId("cancel-settings", HTMLElement).onclick = () => dialog.close();
  field("schema").oninput = checkSchema;
  form.onsubmit = (event) => {
    event.preventDefault();
    apply((name) => (name === "key" || name === "schema" ? field(name).value.trim() : field(name).value));
    try {
      localStorage.setItem(STORAGE_KEY, writeRecord({ ...storedSettings(), ...settings }));
      clearNotice("settings");
    } catch (error) {
      reportStorage(error);
    }
    dialog.close();
    onSave();
  };
}
