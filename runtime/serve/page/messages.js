// How one question and one answer look.
import { isEmpty, removableLists } from "./attachments.js";
import { copyButton, element, fitHeight, iconButton, isComposing, sendOnEnter, textButton } from "./dom.js";
import { fenced, MarkdownView } from "./markdown.js";
import { thumbnails } from "./pictures.js";
import { fileList } from "./text-files.js";

/**
 * @typedef {import("./format.js").Message} Message
 * @typedef {import("./attachments.js").Attached} Attached
 * @typedef {(chosen: number, arrow: string) => void} ShowVersion `arrow` is the label of the button that was pressed.
 */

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

/**
 * @param {Message} message
 * @param {ShowVersion} showVersion
 */
function versionArrows({ versions }, showVersion) {
  if (!versions) return "";
  const shown = versions.earlier.length;
  const count = shown + 1 + versions.later.length;
  /**
   * @param {string} icon
   * @param {string} label
   * @param {number} chosen
   */
  const arrow = (icon, label, chosen) => {
    const button = iconButton(icon, label, () => showVersion(chosen, label));
    button.disabled = chosen < 0 || chosen >= count;
    return button;
  };
  return element("span", { class: "versions when-idle" }, [
    arrow("left", "Previous version", shown - 1),
    element("span", { class: "figures" }, [`${shown + 1}/${count}`]),
    arrow("right", "Next version", shown + 1),
  ]);
}

export class QuestionView {
  node = element("article", { class: "question", "aria-label": "You" });

  /**
   * @param {Message} message
   * @param {(text: string, attached: Attached) => void} resend
   * @param {ShowVersion} showVersion
   */
  constructor(message, resend, showVersion) {
    const { content, images = [], files = [] } = message;
    this.message = message;
    this.resend = resend;
    this.editButton = iconButton("edit", "Edit", () => this.edit(content, { images, files }));
    this.editButton.classList.add("when-idle");
    const buttons = [this.editButton, copyButton("Copy question", () => content), versionArrows(message, showVersion)];
    const text = element("p", { dir: "auto" }, [content]);
    this.parts = [thumbnails(images), fileList(files), text, element("footer", {}, buttons)];
    this.#show();
  }

  #show() {
    this.node.replaceChildren(...this.parts);
  }

  /**
   * @param {string} text
   * @param {Attached} attached
   */
  edit(text, attached) {
    const field = element("textarea", { "aria-label": "Edited question", dir: "auto", rows: "1" }, [text]);
    const send = () => (field.value.trim() || !isEmpty(attached)) && this.resend(field.value, attached);
    const lists = removableLists(attached, (rest) => this.edit(field.value, rest));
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
      element("span", {}, ["The earlier version is kept"]),
      textButton("Cancel", "outlined", cancel),
      textButton("Send again", "primary when-idle", send),
    ]);
    this.node.replaceChildren(element("div", { class: "editor" }, [...lists, field, footer]));
    fitHeight(field);
    field.focus();
    field.setSelectionRange(text.length, text.length);
  }
}

export class AnswerView {
  #shownLength = 0;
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
   * @param {ShowVersion} showVersion
   */
  constructor(message, regenerate, showVersion) {
    this.message = message;
    this.showVersion = showVersion;
    this.regenerate = regenerate;
    this.#thinking.ontoggle = () => this.#showThoughts();
  }

  /** Folded thoughts are not parsed: the model may need that processor. */
  #showThoughts() {
    if (this.#thinking.open) this.#thoughts.show(this.message.reasoning_content ?? "");
  }

  /** Characters that have come and are not shown yet. */
  get backlog() {
    return this.message.content.length - this.#shownLength;
  }

  /**
   * @param {import("./turn.js").Turn} [turn] Given while the answer is being written.
   * @param {number} maxAdded Characters.
   */
  update(turn, maxAdded = Number.POSITIVE_INFINITY) {
    const { reasoning_content, finish, format } = this.message;
    const content = this.message.content.slice(0, this.#shownLength + maxAdded);
    this.#shownLength = content.length;
    this.node.setAttribute("aria-busy", `${Boolean(turn)}`);
    this.#waiting.hidden = !turn || Boolean(content || reasoning_content);
    this.#thinking.hidden = !reasoning_content?.trim();
    this.#summary.classList.toggle("active", Boolean(turn) && !content);
    this.#showThoughts();
    this.#text.show(format === "json" && content ? fenced(content, "json") : content);
    if (turn) {
      this.#showProgress(turn.progress);
    } else if (!this.#footer.hasChildNodes()) {
      const again = iconButton("again", "Regenerate", this.regenerate);
      again.classList.add("when-idle");
      const ending = (ENDINGS.get(finish ?? "") ?? "Interrupted") || (content.trim() ? "" : "The answer is empty");
      const copy = copyButton("Copy answer", () => content);
      this.#footer.append(versionArrows(this.message, this.showVersion), copy, again);
      this.#footer.append(element("span", { class: "ending" }, [ending]), statistics(this.message));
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
