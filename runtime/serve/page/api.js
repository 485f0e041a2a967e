// The server's endpoints. Addresses are relative, so the page works behind a path prefix.

/**
 * @typedef {{total: number, cache: number, processed: number}} Progress
 * @typedef {{cache_n?: number, prompt_n?: number, prompt_per_second?: number, predicted_n?: number,
 *   predicted_per_second?: number}} Timings
 * @typedef {{content?: string | null, reasoning_content?: string | null}} Delta
 * @typedef {{delta?: Delta, finish_reason?: string | null}} Choice
 * @typedef {{choices?: Choice[], prompt_progress?: Progress, timings?: Timings}} Chunk
 * @typedef {{model_alias?: string, modalities?: {vision?: boolean},
 *   default_generation_settings?: {n_ctx?: number, params?: Record<string, unknown>}}} Props
 */

/** A failure whose message is for the user. */
export class ServerError extends Error {
  /** @param {string} message */
  constructor(message, needsKey = false) {
    super(message);
    this.needsKey = needsKey;
  }
}

/**
 * @param {number} status
 * @param {{message?: string, code?: unknown} | undefined} error
 */
function refusal(status, error) {
  if (status === 401) return new ServerError("The server needs a valid API key. Enter it in the settings.", true);
  let advice = status === 200 ? "The server reported an error." : `The server answered with status ${status}.`;
  if (status === 429) advice = "The server is busy. Try again in a moment.";
  if (error?.code === "context_length_exceeded") {
    advice = "This does not fit in the model’s context. Shorten the message, or start a new conversation.";
  }
  return new ServerError(error?.message ? `${advice}\nDetails: ${error.message}` : advice);
}

/**
 * @param {string} path
 * @param {string} key
 * @param {RequestInit} options
 */
async function request(path, key, options = {}) {
  const headers = { ...options.headers, ...(key ? { Authorization: `Bearer ${key}` } : {}) };
  const response = await fetch(path, { ...options, headers, cache: "no-store" }).catch(() => {
    throw new ServerError("Cannot reach the server. Check that it is running, and try again.");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null); // A proxy's errors are not JSON.
  throw refusal(response.status, body?.error);
}

/**
 * @param {string} key
 * @param {string | undefined} model
 * @returns {Promise<Props>}
 */
export async function fetchProps(key, model) {
  return (await request(model ? `props?${new URLSearchParams({ model })}` : "props", key)).json();
}

/**
 * Those that can chat, as far as the server knows.
 * @param {string} key
 * @returns {Promise<{id: string, status?: {value: string}, task?: string}[]>}
 */
export async function fetchModels(key) {
  const { data } = await (await request("v1/models", key)).json();
  return data.filter((/** @type {{task?: string}} */ model) => (model.task ?? "generate") === "generate");
}

/**
 * The data of each server-sent event, until the stream ends or breaks.
 * @param {Response} response
 */
async function* events(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  let data = [];
  for (;;) {
    const text = (await reader?.read().catch(() => null))?.value;
    if (text === undefined) return;
    const lines = text.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("data:")) {
        data.push(line.slice(5).trim());
      } else if (!line.trim() && data.length) {
        yield data.join("\n");
        data = [];
      }
    }
  }
}

/**
 * The chunks of an answer. Throws unless one of them has a finish_reason.
 * @param {object} fields
 * @param {string} key
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Chunk>}
 */
export async function* streamChat(fields, key, signal) {
  const response = await request("v1/chat/completions", key, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ ...fields, stream: true, stream_options: { include_usage: true }, return_progress: true }),
    signal,
  });
  let finished = false;
  for await (const data of events(response)) {
    if (data === "[DONE]") continue; // Reading to the end lets the connection be used again.
    const chunk = JSON.parse(data);
    if (chunk.error) throw refusal(response.status, chunk.error);
    finished ||= Boolean(chunk.choices?.[0]?.finish_reason);
    yield chunk;
  }
  if (!finished) throw new ServerError("The connection to the server was lost. Check that it is running.");
}

/** @param {unknown} error What fetchProps or streamChat threw. */
export function asServerError(error) {
  return error instanceof ServerError
    ? error
    : new ServerError(`The server’s answer cannot be read.\nDetails: ${error}`);
}
