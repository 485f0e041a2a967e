// Paths, addresses and bytes, all as a size and a stream.

/** @typedef {{ name: string, size: number, stream: () => ReadableStream<Uint8Array> }} Opened */

export const inNode = typeof globalThis.process?.versions?.node === "string";

/** @param {string} name @param {Blob} blob @returns {Opened} */
const ofBlob = (name, blob) => ({ name, size: blob.size, stream: () => blob.stream() });

/** @param {string | URL} path @returns {Promise<Opened>} */
async function ofPath(path) {
  const [fs, { Readable }] = await Promise.all([import("node:fs"), import("node:stream")]);
  const status = await fs.promises.stat(path);
  if (!status.isFile()) throw new Error(`${path} is not a regular file; check the path`);
  const stream = () => Readable.toWeb(fs.createReadStream(path, { highWaterMark: 1 << 22 }));
  return { name: String(path), size: status.size, stream };
}

/** @param {string | URL} address @returns {Promise<Opened>} */
async function ofAddress(address) {
  const response = await fetch(address);
  if (!response.ok) throw new Error(`cannot fetch ${address}: status ${response.status}`);
  const name = String(address).split(/[?#]/)[0];
  const [size, body] = [Number(response.headers.get("content-length")), response.body];
  // A compressed reply does not tell the file's size.
  if (!size || !body || response.headers.has("content-encoding")) return ofBlob(name, await response.blob());
  return { name, size, stream: () => body };
}

/** @param {import("./index.mjs").Source} source @returns {Promise<Opened>} */
export async function open(source) {
  if (source instanceof Blob) return ofBlob(source instanceof File ? source.name : "model.gguf", source);
  if (source instanceof Uint8Array) {
    /** @type {UnderlyingDefaultSource<Uint8Array>} */
    const whole = { start: (reader) => void [reader.enqueue(source), reader.close()] };
    return { name: "model.gguf", size: source.length, stream: () => new ReadableStream(whole) };
  }
  if (typeof source !== "string" && !(source instanceof URL))
    throw new TypeError("a source is a path, a URL, a Blob or a Uint8Array");
  return inNode && !/^(https?|blob):/.test(String(source)) ? ofPath(source) : ofAddress(source);
}

/** The name of one shard stands for all. @param {import("./index.mjs").Source} source */
export function withShards(source) {
  const [, stem, count] = (typeof source === "string" && source.match(/^(.*)-\d{5}-of-(\d{5})\.gguf$/)) || [];
  if (!count) return [source];
  return Array.from({ length: Number(count) }, (_, i) => `${stem}-${`${i + 1}`.padStart(5, "0")}-of-${count}.gguf`);
}
