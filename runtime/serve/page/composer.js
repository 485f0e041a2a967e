// The field where questions are written. Its text outlives a reload.
import { Attachments, isEmpty } from "./attachments.js";
import { byId, fitHeight, isComposing, sendOnEnter } from "./dom.js";

/** @typedef {import("./attachments.js").Attached} Attached */

const DRAFT_KEY = "inference-x.draft";
const input = byId("input", HTMLTextAreaElement);
const sendButton = byId("send", HTMLButtonElement);
const stopButton = byId("stop", HTMLButtonElement);
export const attachments = new Attachments(edited);

const isSendable = () => !attachments.reading && Boolean(input.value.trim() || !isEmpty(attachments.attached));

function edited() {
  fitHeight(input);
  sendButton.disabled = !isSendable();
  try {
    sessionStorage.setItem(DRAFT_KEY, input.value);
  } catch {
    // The text is still in the field.
  }
}

/**
 * A question that got no answer. It goes before whatever was typed or attached meanwhile.
 * @param {string} text
 * @param {Attached} attached
 */
export function giveBack(text, { images, files }) {
  input.value = [text, input.value].filter(Boolean).join("\n\n");
  const added = attachments.attached;
  attachments.set({ images: [...images, ...added.images], files: [...files, ...added.files] });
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
 * @param {(text: string, attached: Attached) => void} onSend
 * @param {() => void} onStop
 */
export function startComposer(onSend, onStop) {
  const send = () => {
    const text = input.value;
    if (sendButton.hidden || !isSendable()) return;
    const { attached } = attachments;
    input.value = "";
    attachments.set({ images: [], files: [] });
    onSend(text, attached);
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
  attachments.start();
  edited();
}
