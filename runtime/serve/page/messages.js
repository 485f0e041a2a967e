// How one question and one answer look.
import { copyButton, element, fitHeight, iconButton, isComposing, sendOnEnter, textButton } from "./dom.js";
import { MarkdownView } from "./markdown.js";
import { thumbnails } from "./pictures.js";

/** @typedef {import("./format.js").Message} Message */

const ENDINGS = new Map([
  ["stop", ""],
  ["length", "Reached the token limit"],
  ["stopped", "Stopped"],
]);

/** @param {number} value */
export const whole = (value) => Math.round(value).toLocaleString("en");

/** @param {Message} answer */
function statistics({ timings }) {
  /** @param {unknown} value An imported file may have anything here. */
  const number = (value) => (typeof value === "number" ? value : 0);
  if (!timings) return element("span");
  const speed = `${number(timings.predicted_per_second).toFixed(1)} tokens/s`;
  const text = `${speed} · ${whole(number(timings.predicted_n))} tokens · ${whole(number(timings.cache_n))} cached`;
  const promptSpeed = `${whole(number(timings.prompt_per_second))} tokens/s`;
  const title = `Read ${whole(number(timings.prompt_n))} new prompt tokens at ${promptSpeed}`;
  return element("span", { class: "figures", title }, [text]);
}

export class QuestionView {
  node = element("article", { class: "question", "aria-label": "You" });

  /**
   * @param {Message} message
   * @param {(text: string, pictures: string[]) => void} resend
   */
  constructor(message, resend) {
    this.message = message;
    this.resend = resend;
    this.editButton = iconButton("edit", "Edit", () => this.edit(message.content, message.images ?? []));
    this.editButton.classList.add("when-idle");
    this.#show();
  }

  #show() {
    this.node.replaceChildren(
      ...(this.message.images ? [thumbnails(this.message.images)] : []),
      element("p", { dir: "auto" }, [this.message.content]),
      element("footer", {}, [this.editButton, copyButton("Copy question", () => this.message.content)]),
    );
  }

  /**
   * @param {string} text
   * @param {string[]} pictures
   */
  edit(text, pictures) {
    const field = element("textarea", { "aria-label": "Edited question", dir: "auto", rows: "1" }, [text]);
    const send = () => (field.value.trim() || pictures.length) && this.resend(field.value, pictures);
    const remove = (/** @type {number} */ index) => this.edit(field.value, pictures.toSpliced(index, 1));
    const cancel = () => {
      this.#show();
      this.editButton.focus();
    };
    sendOnEnter(field, send);
    field.oninput = () => fitHeight(field);
    field.onkeydown = (event) => {
      if (event.key === "Escape" && !isComposing(event)) cancel();
    };
    const footer = element("footer", {}, [
      element("span", {}, ["Replaces everything below"]),
      textButton("Cancel", "outlined", cancel),
      textButton("Send again", "primary when-idle", send),
    ]);
    this.node.replaceChildren(element("div", { class: "editor" }, [thumbnails(pictures, remove), field, footer]));
    fitHeight(field);
    field.focus();
    field.setSelectionRange(text.length, text.length);
  }
}

export class AnswerView {
  #thoughts = new MarkdownView();
  #text = new MarkdownView();
  #summary = element("summary", {}, ["Thinking"]);
  #thinking = element("details", { hidden: "" }, [this.#summary, this.#thoughts.node]);
  #bar = element("progress", { "aria-label": "Reading the prompt" });
  #status = element("span", { class: "figures" });
  #waiting = element("div", { class: "waiting" }, [this.#bar, this.#status]);
  #footer = element("footer");
  node = element("article", { class: "answer", "aria-label": "Model" }, [
    this.#waiting,
    this.#thinking,
    this.#text.node,
    this.#footer,
  ]);

  /**
   * @param {Message} message
   * @param {() => void} regenerate
   */
  constructor(message, regenerate) {
    this.message = message;
    this.regenerate = regenerate;
    this.#thinking.ontoggle = () => this.#showThoughts();
  }

  /** Folded thoughts are not parsed: the model may need that processor. */
  #showThoughts() {
    if (this.#thinking.open) this.#thoughts.show(this.message.reasoning_content ?? "");
  }

  /** @param {import("./turn.js").Turn} [turn] Given while the answer is being written. */
  update(turn) {
    const { content, reasoning_content, finish } = this.message;
    this.node.setAttribute("aria-busy", `${Boolean(turn)}`);
    this.#waiting.hidden = !turn || Boolean(content || reasoning_content);
    this.#thinking.hidden = !reasoning_content?.trim();
    this.#summary.classList.toggle("active", Boolean(turn) && !content);
    this.#showThoughts();
    this.#text.show(content);
    if (turn) {
      this.#showProgress(turn.progress);
    } else if (!this.#footer.hasChildNodes()) {
      const again = iconButton("again", "Regenerate", this.regenerate);
      again.classList.add("regenerate");
      const ending = (ENDINGS.get(finish ?? "") ?? "Interrupted") || (content.trim() ? "" : "The answer is empty");
      const copy = copyButton("Copy answer", () => content);
      this.#footer.append(copy, again, element("span", { class: "ending" }, [ending]), statistics(this.message));
    }
  }

  /** @param {import("./api.js").Progress} [progress] */
  #showProgress(progress) {
    if (this.#waiting.hidden) return;
    this.#bar.max = progress?.total || 1;
    this.#bar.value = progress?.processed ?? 0;
    const cached = progress?.cache ? ` · ${whole(progress.cache)} cached` : "";
    this.#status.textContent = progress
      ? `Reading ${whole(progress.processed)} of ${whole(progress.total)} tokens${cached}`
      : "Waiting for the server";
  }
}
