// The module's memory: values copied in and out, and files that the engine maps without a copy.

export const MEMORY_LIMIT = 2 ** 32;
export const gibibytes = (/** @type {number} */ bytes) => `${(bytes / 2 ** 30).toFixed(2)} GiB`;

export class Heap {
  /** @param {import("./engine.mjs").Engine} engine */
  constructor(engine) {
    this.engine = engine;
  }

  // Addresses above 2 GiB arrive as negative numbers.
  /** @param {number} address @param {number} size */
  view(address, size) {
    return new Uint8Array(this.engine.wasmMemory.buffer, address >>> 0, size);
  }

  /** @param {number} address @param {number} size */
  copy(address, size) {
    return this.view(address, size).slice();
  }

  /** @param {number} address @param {number} [size] */
  text(address, size = this.engine._strlen(address)) {
    return new TextDecoder("utf-8", { ignoreBOM: true }).decode(this.copy(address, size));
  }

  /** @param {number} size */
  allocate(size) {
    const address = size < MEMORY_LIMIT ? this.engine._malloc(size) >>> 0 : 0;
    if (!address) throw new Error(`out of memory: WebAssembly has at most ${gibibytes(MEMORY_LIMIT)}`);
    return address;
  }

  /**
   * `lend` copies a text or numbers in, or finds room for that many bytes, until `work` returns.
   * @template T
   * @param {(lend: (value: string | ArrayBufferView | number) => number) => T} work
   */
  lending(work) {
    /** @type {number[]} */
    const lent = [];
    try {
      return work((value) => {
        const data = typeof value === "string" ? new TextEncoder().encode(`${value}\0`) : value;
        const size = typeof data === "number" ? data : data.byteLength;
        const address = this.allocate(size);
        lent.push(address);
        if (typeof data !== "number") this.view(address, size).set(new Uint8Array(data.buffer, data.byteOffset, size));
        return address;
      });
    } finally {
      for (const address of lent) this.engine._free(address);
    }
  }

  /**
   * Returns the file's path.
   * @param {string} folder @param {import("./sources.mjs").Opened} file @param {(bytes: number) => void} onRead
   */
  async mount(folder, file, onRead) {
    const start = Math.ceil(this.allocate(file.size + 64) / 64) * 64;
    const reader = file.stream().getReader();
    let size = 0;
    for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
      size += piece.value.length;
      if (size > file.size) break;
      this.view(start + size - piece.value.length, piece.value.length).set(piece.value);
      onRead(piece.value.length);
    }
    await reader.cancel();
    if (size !== file.size) throw new Error(`${file.name} does not have the ${file.size} bytes that it promised`);

    const path = `${folder}/${file.name.split(/[\\/]/).at(-1) || "model.gguf"}`;
    this.engine.FS.mkdirTree(folder);
    const node = this.engine.FS.create(path);
    node.usedBytes = size;
    node.stream_ops = { ...node.stream_ops, mmap: () => ({ ptr: start, allocated: false }) };
    return path;
  }
}
