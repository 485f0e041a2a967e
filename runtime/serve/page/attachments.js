// The pictures that wait in the composer: chosen, pasted or dropped. Like its text, they outlive a reload.
import { byId } from "./dom.js";
import { isPictureList } from "./format.js";
import { clearNotice, showNotice } from "./notices.js";
import { readPicture, thumbnails } from "./pictures.js";

const DRAFT_KEY = "inference-x.draft-pictures";
const button = byId("attach", HTMLButtonElement);
const chooser = byId("picture-files", HTMLInputElement);

export class Attachments {
  /** @type {string[]} */
  pictures = [];
  /** Files that are still being read. A message must wait for them. */
  reading = 0;
  #onChange;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.#onChange = onChange;
  }

  start() {
    button.onclick = () => chooser.click();
    chooser.onchange = () => {
      this.#add([...(chooser.files ?? [])]);
      chooser.value = "";
    };
    byId("input", HTMLElement).onpaste = (event) => {
      // Office programs put a picture of the copied text beside it.
      if (!event.clipboardData?.getData("text/plain")) this.#take(event, event.clipboardData);
    };
    addEventListener("dragover", (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
    addEventListener("drop", (event) => this.#take(event, event.dataTransfer));
    try {
      const draft = JSON.parse(sessionStorage.getItem(DRAFT_KEY) ?? "[]");
      if (isPictureList(draft)) this.set(draft);
    } catch {
      // Storage is blocked, which the settings report.
    }
  }

  /** @param {boolean} modelSees */
  allow(modelSees) {
    button.hidden = !modelSees;
  }

  /** @param {string[]} pictures */
  set(pictures) {
    this.pictures = pictures;
    const remove = (/** @type {number} */ index) => {
      this.set(this.pictures.toSpliced(index, 1));
      byId("input", HTMLElement).focus();
    };
    byId("attached", HTMLElement).replaceChildren(thumbnails(pictures, remove));
    try {
      sessionStorage.removeItem(DRAFT_KEY);
      if (pictures.length) sessionStorage.setItem(DRAFT_KEY, JSON.stringify(pictures));
    } catch {
      // They are still in the composer.
    }
    this.#onChange();
  }

  /**
   * @param {Event} event
   * @param {DataTransfer | null} transfer
   */
  #take(event, transfer) {
    if (!transfer?.files.length) return;
    event.preventDefault();
    if (button.hidden) showNotice("pictures", "Not attached: this model reads only text.");
    else this.#add([...transfer.files]);
  }

  /** @param {File[]} files */
  async #add(files) {
    clearNotice("pictures");
    this.reading += files.length;
    this.#onChange();
    const unreadable = [];
    for (const file of files) {
      const picture = await readPicture(file).catch(() => null);
      if (!picture) unreadable.push(file.name);
      this.reading--;
      this.set(picture ? [...this.pictures, picture] : this.pictures);
    }
    if (unreadable.length) {
      showNotice("pictures", `Not attached: ${unreadable.join(", ")}. Give a JPEG, PNG or WebP picture.`);
    }
  }
}
