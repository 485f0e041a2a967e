// The choice among a server's models. With only one, there is nothing to choose, and requests name none.
import { fetchModels } from "./api.js";
import { byId, element } from "./dom.js";

const GROUPS = { loaded: "Loaded", loading: "Loading", unloaded: "Not loaded" };
const CHOICE_KEY = "inference-x.model";
const picker = byId("models", HTMLSelectElement);
const stateLabel = byId("model-state", HTMLElement);

export const chosenModel = () => picker.value || undefined;

export const needsChoice = () => !picker.hidden && !picker.value;

/** The user's last choice, which outlives a reload. */
function storedChoice() {
  try {
    return sessionStorage.getItem(CHOICE_KEY);
  } catch {
    return null; // Storage is blocked, which the settings report.
  }
}

/** @param {{status?: {value: string}}} model */
const stateOf = ({ status }) => (status && Object.hasOwn(GROUPS, status.value) ? status.value : "unloaded");

function showState() {
  const group = picker.selectedOptions[0]?.closest("optgroup");
  stateLabel.textContent = group?.label ?? "";
  stateLabel.className = group?.className ?? "";
  stateLabel.hidden = !group;
}

/**
 * Returns whether a model can be asked for. None is chosen unasked unless it is loaded, since loading takes memory.
 * @param {string} key
 */
export async function listModels(key) {
  // A proxy may pass on only the routes for chatting.
  const models = await fetchModels(key).catch(() => []);
  if (!models.some((model) => model.status?.value === "unloaded") && models.length < 2) return true;
  const wanted = picker.value || storedChoice();
  const chosen = models.find(({ id }) => id === wanted) ?? models.find((model) => stateOf(model) === "loaded");
  const groups = Object.entries(GROUPS).flatMap(([state, label]) => {
    const options = models.filter((model) => stateOf(model) === state).map(({ id }) => new Option(id, id));
    return options.length ? [element("optgroup", { label, class: state }, options)] : [];
  });
  const fresh = element("select", {}, [new Option("Choose a model", ""), ...groups]);
  // Replacing the options would close the list while it is open.
  if (fresh.innerHTML !== picker.innerHTML) picker.replaceChildren(...Array.from(fresh.children));
  picker.value = chosen?.id ?? "";
  picker.hidden = false;
  byId("model", HTMLElement).hidden = true;
  showState();
  return Boolean(picker.value);
}

/**
 * @param {() => void} onChange
 * @param {() => void} onLook Called when the user may be about to read the list.
 */
export function startModels(onChange, onLook) {
  picker.onchange = () => {
    showState();
    onChange();
    try {
      sessionStorage.setItem(CHOICE_KEY, picker.value);
    } catch {
      // It holds until the page is left.
    }
  };
  picker.onpointerenter = onLook;
  picker.onfocus = onLook;
  addEventListener("focus", () => picker.hidden || onLook());
}
