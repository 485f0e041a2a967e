// The pictures and text files that wait in the composer: chosen, pasted or dropped. Like its text, they outlive a reload.
import { byId } from "./dom.js";
import { isFileList, isPictureList } from "./format.js";
import { clearNotice, showNotice } from "./notices.js";
import { readPicture, thumbnails } from "./pictures.js";
import { fileList, readTextFile } from "./text-files.js";

/** @typedef {{images: string[], files: import("./format.js").TextFile[]}} Attached */

const PICTURES_KEY = "inference-x.draft-pictures";
const FILES_KEY = "inference-x.draft-files";
const chooser = byId("attach-files", HTMLInputElement);

/** @param {Attached} attached */
export const isEmpty = ({ images, files }) => !images.length && !files.length;

/**
 * Shows each with a button that removes it.
 * @param {Attached} attached
 * @param {(rest: Attached) => void} onRemove
 */
export function removableLists({ images, files }, onRemove) {
  return [
    thumbnails(images, (index) => onRemove({ images: images.toSpliced(index, 1), files })),
    fileList(files, (index) => onRemove({ images, files: files.toSpliced(index, 1) })),
  ];
}

export class Attachments {
  /** @type {Attached} */
  attached = { images: [], files: [] };
  /** Files that are still being read. A message must wait for them. */
  reading = 0;
  modelSees = false;
  #onChange;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.#onChange = onChange;
  }

  start() {
    byId("attach", HTMLElement).onclick = () => chooser.click();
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
      const [images, files] = [PICTURES_KEY, FILES_KEY].map((key) => JSON.parse(sessionStorage.getItem(key) ?? "[]"));
      if (isPictureList(images) && isFileList(files)) this.set({ images, files });
    } catch {
      // Storage is blocked, which the settings report.
    }
  }

  /** @param {Attached} attached */
  set(attached) {
    this.attached = attached;
    const lists = removableLists(attached, (rest) => {
      this.set(rest);
      byId("input", HTMLElement).focus();
    });
    byId("attached", HTMLElement).replaceChildren(...lists);
    try {
      sessionStorage.removeItem(PICTURES_KEY);
      sessionStorage.removeItem(FILES_KEY);
      sessionStorage.setItem(PICTURES_KEY, JSON.stringify(attached.images));
      sessionStorage.setItem(FILES_KEY, JSON.stringify(attached.files));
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
    this.#add([...transfer.files]);
  }

  /**
   * Throws the end of a sentence that starts with the file's name.
   * @param {File} file
   * @returns {Promise<Attached>}
   */
  async #read(file) {
    if (!file.type.startsWith("image/") || file.type === "image/svg+xml") {
      return { images: [], files: [await readTextFile(file)] };
    }
    if (!this.modelSees) throw new Error("is a picture, and this model reads only text");
    const picture = await readPicture(file).catch(() => {
      throw new Error("is not a JPEG, PNG or WebP picture");
    });
    return { images: [picture], files: [] };
  }

  /** @param {File[]} given */
  async #add(given) {
    clearNotice("attachments");
    this.reading += given.length;
    this.#onChange();
    /** @type {string[]} */
    const refusals = [];
    for (const file of given) {
      const added = await this.#read(file).catch((error) => {
        refusals.push(`Not attached: ${file.name} ${error.message}.`);
        return { images: [], files: [] };
      });
      this.reading--;
      const { images, files } = this.attached;
      this.set({ images: [...images, ...added.images], files: [...files, ...added.files] });
    }
    if (refusals.length) showNotice("attachments", refusals.join("\n"));
  }
}
