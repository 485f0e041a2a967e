// The JavaScript API, over the C one. index.d.mts describes it.
import createEngine from "./engine.mjs";
import { gibibytes, Heap, MEMORY_LIMIT } from "./heap.mjs";
import { inNode, open, withShards } from "./sources.mjs";

/** @import { Chat, ChatOptions, ChatRequest, LoadOptions, Model, Part, Reply, Source } from "./index.mjs" */

const USABLE_MEMORY = MEMORY_LIMIT - 2 ** 29; // the rest is for stacks, the vocabulary and what is allocated in slabs
const [FAILED, RUNNING, PROGRESS] = [-1, 1, 4];
/** @type {Part["kind"][]} */
const KINDS = ["text", "thinking", "call", "arguments"];

// Lets events in. A timer would wait 4 ms.
function breathe() {
  const { port1, port2 } = new MessageChannel();
  return new Promise((resolve) => {
    port1.onmessage = () => resolve(port1.close());
    port2.postMessage(null);
  });
}

/** @implements {Model} */
class LoadedModel {
  /** @type {Heap | undefined} */
  #heap;
  #handle;
  #callback;
  /** @type {[number, string][]} */
  #parts = [];

  /** @param {Heap} heap @param {string} path @param {{ threads: number }} options */
  constructor(heap, path, options) {
    const { engine } = heap;
    this.#heap = heap;
    this.#handle = this.#pointer(heap.lending((lend) => engine._ix_load(lend(path), lend(JSON.stringify(options)))));
    // Users' code runs later, so that nothing is thrown through the engine.
    this.#callback = engine.addFunction(
      (_, kind, text, size) => this.#parts.push([kind, heap.text(text, size)]),
      "viiii",
    );
    this.threads = options.threads;
    this.contextSize = engine._ix_context_size(this.#handle);
    this.vocabularySize = engine._ix_vocabulary_size(this.#handle);
    this.embeddingSize = engine._ix_embedding_size(this.#handle);
  }

  #open() {
    if (!this.#heap) throw new Error("the model is closed");
    return this.#heap;
  }

  /** @param {number} result */
  #status(result) {
    if (result === FAILED) throw new Error(this.#open().text(this.#open().engine._ix_error()));
    return result;
  }

  /** @param {number} result */
  #pointer(result) {
    return result || this.#status(FAILED);
  }

  /** @param {string} text */
  tokenize(text, { special = false } = {}) {
    const heap = this.#open();
    const bytes = new TextEncoder().encode(text);
    return heap.lending((lend) => {
      const input = lend(bytes);
      for (let room = bytes.length + 8; ; ) {
        const tokens = lend(4 * room);
        const count = this.#status(heap.engine._ix_tokenize(this.#handle, input, bytes.length, +special, tokens, room));
        if (count <= room) return new Int32Array(heap.copy(tokens, 4 * count).buffer);
        room = count;
      }
    });
  }

  /** @param {string[]} texts */
  embed(texts) {
    if (!Array.isArray(texts) || texts.some((text) => typeof text !== "string"))
      throw new TypeError("embed takes an array of strings");
    const [heap, size] = [this.#open(), 4 * this.embeddingSize];
    return heap.lending((lend) => {
      // A zero would end a text early.
      const list = lend(Uint32Array.from(texts, (text) => lend(text.replaceAll("\0", " "))));
      const vectors = lend(size * texts.length);
      this.#status(heap.engine._ix_embed(this.#handle, list, texts.length, vectors));
      return texts.map((_, i) => new Float32Array(heap.copy(vectors + i * size, size).buffer));
    });
  }

  /** @param {ArrayLike<number>} tokens */
  logits(tokens) {
    const [heap, size] = [this.#open(), 4 * this.vocabularySize];
    return heap.lending((lend) => {
      const logits = lend(size);
      this.#status(heap.engine._ix_logits(this.#handle, lend(Int32Array.from(tokens)), tokens.length, logits));
      return new Float32Array(heap.copy(logits, size).buffer);
    });
  }

  /** @param {string | ChatRequest} request @param {ChatOptions} options @returns {Chat} */
  chat(request, options = {}) {
    const body = typeof request === "string" ? { messages: [{ role: "user", content: request }] } : request;
    /** @type {{ reply?: Reply }} */
    const ending = {};
    const parts = this.#run(JSON.stringify(body), options, ending);
    return {
      [Symbol.asyncIterator]: () => parts,
      async reply() {
        while (!(await parts.next()).done);
        if (!ending.reply) throw new Error("the chat has no reply");
        return ending.reply;
      },
    };
  }

  /** @param {string} body @param {ChatOptions} options @param {{ reply?: Reply }} ending */
  async *#run(body, { signal, onProgress }, ending) {
    const heap = this.#open();
    const chat = this.#pointer(heap.lending((lend) => heap.engine._ix_chat_start(this.#handle, lend(body))));
    try {
      for (let state = RUNNING; state === RUNNING; ) {
        await breathe();
        signal?.throwIfAborted();
        this.#parts = [];
        state = this.#status(this.#open().engine._ix_chat_run(chat, 1, this.#callback, 0));
        for (const [kind, text] of this.#parts) {
          if (kind === PROGRESS) onProgress?.(.../** @type {[number, number]} */ (text.split("/").map(Number)));
          else yield { kind: KINDS[kind], text };
        }
      }
    } finally {
      const reply = this.#heap && heap.engine._ix_chat_reply(chat);
      if (reply) ending.reply = JSON.parse(heap.text(reply));
      this.#heap?.engine._ix_chat_free(chat);
    }
  }

  close() {
    this.#heap?.engine.PThread.terminateAllThreads();
    this.#heap = undefined;
  }
}

/** @param {number | undefined} wanted */
async function threadsFor(wanted) {
  if (wanted !== undefined && !(Number.isInteger(wanted) && wanted >= 1 && wanted <= 64))
    throw new Error("threads must be a whole number from 1 to 64");
  if (!inNode && !globalThis.crossOriginIsolated) return 1;
  const cores = inNode ? (await import("node:os")).availableParallelism() : navigator.hardwareConcurrency;
  return wanted ?? Math.min(cores, 8);
}

/** @param {Source | Source[]} source @param {LoadOptions} options @returns {Promise<Model>} */
export async function load(source, { onProgress, calibration, ...options } = {}) {
  const threads = await threadsFor(options.threads);
  const shards = await Promise.all((Array.isArray(source) ? source : withShards(source)).map(open));
  if (shards.length === 0) throw new Error("there is no file to open");
  const sidecar = calibration === undefined ? undefined : await open(calibration);
  const total = shards.reduce((sum, shard) => sum + shard.size, sidecar?.size ?? 0);
  if (total > USABLE_MEMORY)
    throw new Error(
      `the model has ${gibibytes(total)}, and the limit in WebAssembly's memory is ${gibibytes(USABLE_MEMORY)}; ` +
        "use a smaller model or quantization, or the native program",
    );
  const repack = options.repack ?? total < 1.5 * 2 ** 30;
  // The engine counts the weights once, and a repacked file is here twice.
  const ram = Math.min(options.ram || USABLE_MEMORY, USABLE_MEMORY - (repack ? total : 0));

  const engine = await createEngine({ helpers: threads - 1 });
  try {
    const heap = new Heap(engine);
    let read = 0;
    const onRead = (/** @type {number} */ bytes) => {
      read += bytes;
      onProgress?.(read, total);
    };
    const paths = [];
    for (const shard of shards) paths.push(await heap.mount("/model", shard, onRead));
    const own = { threads, repack, ram, calibration: sidecar && (await heap.mount("/calibration", sidecar, onRead)) };
    const model = new LoadedModel(heap, paths[0], { batch: 64, ...options, ...own });
    // Threads that wait for work must not keep Node from ending.
    for (const worker of [...engine.PThread.runningWorkers, ...engine.PThread.unusedWorkers]) worker.unref?.();
    return model;
  } catch (error) {
    engine.PThread.terminateAllThreads();
    throw error;
  }
}
