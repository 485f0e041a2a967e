/** A path in Node, an address, or the bytes themselves. */
export type Source = string | URL | Blob | Uint8Array;

export type CacheType = "f16" | "q8_0" | "turbo4" | "turbo3";

export interface LoadOptions {
  /** Default: the cores, up to 8. Always 1 in a page that is not cross-origin isolated. */
  threads?: number;
  /** Most tokens in a request and its answer. Default: the model's own, if they fit. */
  context?: number;
  /** Most tokens in one step. Default: 64. */
  batch?: number;
  /** Bytes for weights and KV. Default: all that WebAssembly has. */
  ram?: number;
  /** Keep a second copy of the weights, which is quicker. Default: if the file is under 1.5 GiB. */
  repack?: boolean;
  cache_type_k?: CacheType;
  cache_type_v?: CacheType;
  /** Bytes for past prompts. */
  cache_ram?: number;
  /** Most answers at once. Default: 64. */
  parallel?: number;
  pooling?: "model" | "mean" | "cls" | "last";
  /** The share of the FFN's reads to skip, up to 0.9. It needs a calibration. */
  sparsity?: number;
  /** The file of `inference-x calibrate`, unless the model holds its own. */
  calibration?: Source;
  /** A built-in template's name, or Jinja text. */
  chat_template?: string;
  speculate?: boolean;
  /** Called while the files are read. */
  onProgress?: (bytes: number, total: number) => void;
}

export interface Message {
  role: string;
  content?: string | object[] | null;
  [field: string]: unknown;
}

/** The body of OpenAI's /v1/chat/completions, or with a `prompt` instead of `messages`, of /v1/completions. */
export interface ChatRequest {
  messages?: Message[];
  prompt?: string | number[];
  max_tokens?: number;
  temperature?: number;
  seed?: number;
  [field: string]: unknown;
}

/** As that route gives it. */
export interface Reply {
  choices: { message?: Message; text?: string; finish_reason: string | null; [field: string]: unknown }[];
  usage: { prompt_tokens: number; completion_tokens: number; [field: string]: unknown };
  timings: { prompt_per_second: number; predicted_per_second: number; [field: string]: number };
  [field: string]: unknown;
}

/** A `call` is a tool's name, and its `arguments` follow. */
export interface Part {
  kind: "text" | "thinking" | "call" | "arguments";
  text: string;
}

export interface ChatOptions {
  /** Stops the answer, and makes the loop or `reply()` throw the signal's reason. */
  signal?: AbortSignal;
  /** Called while the prompt is read. */
  onProgress?: (tokens: number, total: number) => void;
}

/** It runs while it is read, and leaving the loop cancels it. */
export interface Chat extends AsyncIterable<Part> {
  /** Reads what is left, and gives the whole reply; after a cancel, the reply so far. */
  reply(): Promise<Reply>;
}

export interface Model {
  readonly threads: number;
  readonly contextSize: number;
  readonly vocabularySize: number;
  /** 0 unless it is an embedding model. */
  readonly embeddingSize: number;
  /** A string is one message from the user. Chats that are read at the same time share the model's steps. */
  chat(request: string | ChatRequest, options?: ChatOptions): Chat;
  /** With `special`, BOS and the like are added, and the text may spell control tokens. */
  tokenize(text: string, options?: { special?: boolean }): Int32Array;
  embed(texts: string[]): Float32Array[];
  /** Of the token that would follow these. */
  logits(tokens: ArrayLike<number>): Float32Array;
  /** Ends the threads, and lets the memory go. */
  close(): void;
}

/** Opens a GGUF file, or all the shards of one. In Node, the path of one shard is enough. */
export function load(source: Source | Source[], options?: LoadOptions): Promise<Model>;
