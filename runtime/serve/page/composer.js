// The field where questions are written. Its text outlives a reload.
import { byId, fitHeight, isComposing, sendOnEnter } from "./dom.js";

const DRAFT_KEY = "inference-x.draft";
const input = byId("input", HTMLTextAreaElement);
const sendButton = byId("send", HTMLButtonElement);
const stopButton = byId("stop", HTMLButtonElement);

function edited() {
  fitHeight(input);
  sendButton.disabled = !input.value.trim();
  try {
    sessionStorage.setItem(DRAFT_KEY, input.value);
  } catch {
    // The text is still in the field.
  }
}

/** @param {string} text A question that got no answer. It goes before whatever was typed meanwhile. */
export function giveBack(text) {
  input.value = input.value ? `${text}\n\n${input.value}` : text;
  edited();
}

export function focusComposer() {
  // On a phone, the keyboard would cover the answer.
  if (!matchMedia("(pointer: coarse)").matches) input.focus();
}

/** @param {boolean} busy */
export function showBusy(busy) {
  if (document.activeElement === (busy ? sendButton : stopButton)) focusComposer();
  sendButton.hidden = busy;
  stopButton.hidden = !busy;
}

/**
 * @param {(text: string) => void} onSend
 * @param {() => void} onStop
 */
export function startComposer(onSend, onStop) {
  const send = () => {
    const text = input.value;
    if (sendButton.hidden || !text.trim()) return;
    input.value = "";
    onSend(text);
    edited();
  };
  sendOnEnter(input, send);
  sendButton.onclick = send;
  stopButton.onclick = onStop;
  input.oninput = edited;
  byId("composer", HTMLElement).onkeydown = (event) => {
    if (event.key === "Escape" && !isComposing(event)) onStop();
  };
  try {
    input.value = sessionStorage.getItem(DRAFT_KEY) ?? "";
  } catch {
    // Storage is blocked, which the settings report.
  }
  edited();
}
