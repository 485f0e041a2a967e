// Pictures in questions. Each is a data URL, as it is sent and as it is stored.
import { element, iconButton } from "./dom.js";

// The browser's storage holds about 5 MB in all, so a larger file is scaled down and becomes a JPEG.
const MAX_BYTES = 300_000;
const MAX_SIDE = 1600;
const JPEG_QUALITY = 0.85;
const SERVER_TYPES = ["image/jpeg", "image/png", "image/webp"];

/**
 * @param {Blob} file
 * @returns {Promise<string>}
 */
function dataUrlOf(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = reject;
    reader.readAsDataURL(file);
  });
}

/** @param {ImageBitmap} bitmap */
function asJpeg(bitmap) {
  const scale = Math.min(1, MAX_SIDE / Math.max(bitmap.width, bitmap.height));
  const canvas = element("canvas");
  canvas.width = Math.ceil(bitmap.width * scale);
  canvas.height = Math.ceil(bitmap.height * scale);
  const context = canvas.getContext("2d");
  if (!context) throw new Error("no canvas");
  context.fillStyle = "white"; // As the server does behind what is transparent.
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return canvas.toDataURL("image/jpeg", JPEG_QUALITY);
}

/**
 * Throws if the browser cannot decode it.
 * @param {File} file
 */
export async function readPicture(file) {
  const bitmap = await createImageBitmap(file);
  try {
    return file.size <= MAX_BYTES && SERVER_TYPES.includes(file.type) ? await dataUrlOf(file) : asJpeg(bitmap);
  } finally {
    bitmap.close();
  }
}

/**
 * @param {string[]} pictures
 * @param {(index: number) => void} [remove] Given if they may be removed.
 */
export function thumbnails(pictures, remove) {
  const items = pictures.map((src, index) => {
    const button = remove ? [iconButton("close", `Remove picture ${index + 1}`, () => remove(index))] : [];
    return element("li", {}, [element("img", { src, alt: `Picture ${index + 1}` }), ...button]);
  });
  return element("ul", { class: "pictures" }, items);
}
