// The choice among a server's models. With only one, there is nothing to choose, and requests name none.
import { fetchModels } from "./api.js";
import { byId } from "./dom.js";

const picker = byId("models", HTMLSelectElement);

export const chosenModel = () => picker.value || undefined;

/**
 * Returns whether a model can be asked for. None is chosen unasked unless it is loaded, since loading takes memory.
 * @param {string} key
 */
export async function listModels(key) {
  // A proxy may pass on only the routes for chatting.
  const models = await fetchModels(key).catch(() => []);
  if (!models.some((model) => model.status?.value === "unloaded") && models.length < 2) return true;
  const chosen = picker.value || models.find((model) => model.status?.value === "loaded")?.id || "";
  picker.replaceChildren(new Option("Choose a model", ""), ...models.map(({ id }) => new Option(id, id)));
  picker.value = chosen;
  picker.hidden = false;
  byId("model", HTMLElement).hidden = true;
  return Boolean(picker.value);
}

/** @param {() => void} onChange */
export function startModels(onChange) {
  picker.onchange = onChange;
}
