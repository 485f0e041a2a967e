// One answer on its way from the server.
import { asServerError, streamChat } from "./api.js";
import { requestFields, settings } from "./settings.js";

export class Turn {
  /** @type {import("./format.js").Message} */
  answer = { role: "assistant", content: "", ...(settings.schema ? { format: "json" } : {}) };
  /** @type {import("./api.js").Progress | undefined} */
  progress;
  /** @type {import("./format.js").Message[] | undefined} What stays stored until the answer begins. */
  replaced;
  #controller = new AbortController();

  /** Whether it was stopped or failed before there was anything to keep. */
  get isVoid() {
    const { content, reasoning_content, finish } = this.answer;
    return !content && !reasoning_content && (finish === "stopped" || finish === "error");
  }

  stop() {
    this.#controller.abort();
  }

  /**
   * Fills in the answer, and returns what went wrong, if anything did.
   * @param {import("./format.js").Message[]} history
   * @param {() => void} onChange
   */
  async run(history, onChange) {
    const { answer } = this;
    const { signal } = this.#controller;
    try {
      for await (const chunk of streamChat(requestFields(history), settings.key, signal)) {
        const { delta, finish_reason } = chunk.choices?.[0] ?? {};
        this.progress = chunk.prompt_progress ?? this.progress;
        answer.content += delta?.content ?? "";
        const thought = delta?.reasoning_content;
        if (thought) answer.reasoning_content = (answer.reasoning_content ?? "") + thought;
        if (finish_reason) answer.finish = finish_reason;
        if (chunk.timings) answer.timings = chunk.timings;
        onChange();
      }
      return null;
    } catch (error) {
      answer.finish ??= signal.aborted ? "stopped" : "error";
      return signal.aborted ? null : asServerError(error);
    } finally {
      this.stop(); // After an error, the server is not to go on writing for nobody.
    }
  }
}
