// A block of code, coloured by highlight.js line by line, so that a new line costs the same however long the block is.
import { copyButton, element } from "./dom.js";
import { appendToGroup, removeFromGroup } from "./groups.js";

const MAX_COLOURED_LINE = 1000; // Some grammars take quadratic time.
/** @type {Record<string, string>} Names that models use, and this highlight.js lacks. */
const ALIASES = { shell: "bash", tsx: "typescript", jsonc: "json", jsonl: "json", cuda: "cpp", python3: "python" };

hljs.configure({ hideUpgradeWarningAcceptNoSupportOrSecurityUpdates: true });

/**
 * Reads highlight.js's output, which has only spans and three escapes, without handing it to an HTML parser.
 * @param {string} html
 * @param {HTMLElement} line
 */
function appendSpans(html, line) {
  let parent = line;
  for (const [piece, className] of html.matchAll(/<span class="([^"]*)">|<\/span>|[^<]+/g)) {
    if (className !== undefined) parent = parent.appendChild(element("span", { class: className }));
    else if (piece === "</span>") parent = parent.parentElement ?? line;
    else parent.append(piece.replaceAll("&lt;", "<").replaceAll("&gt;", ">").replaceAll("&amp;", "&"));
  }
}

export class CodeView {
  #code = element("code");
  #text = "";
  /** @type {{text: string, node: HTMLElement, state?: object}[]} `state` is the highlighter's after the line. */
  #lines = [];
  #language;

  /** @param {string} info What follows the opening fence. */
  constructor(info) {
    const name = info.trim().split(/\s/, 1)[0] ?? "";
    const language = name.toLowerCase();
    this.#language = Object.hasOwn(ALIASES, language) ? ALIASES[language] : hljs.getLanguage(language) && language;
    const caption = element("figcaption", {}, [element("span", {}, [name]), copyButton("Copy code", () => this.#text)]);
    this.node = element("figure", {}, [caption, element("pre", { tabindex: "0" }, [this.#code])]);
  }

  /** @param {string} text */
  show(text) {
    this.#text = text.replace(/\n$/, "");
    const lines = this.#text.split("\n");
    const changed = this.#lines.findIndex((line, i) => line.text !== lines[i]);
    if (changed >= 0) for (const { node } of this.#lines.splice(changed)) removeFromGroup(node);
    for (const line of lines.slice(this.#lines.length)) this.#append(line);
  }

  /** @param {string} text */
  #append(text) {
    const node = element("span", { class: "line" });
    let state = this.#lines.at(-1)?.state;
    if (this.#language && text.length <= MAX_COLOURED_LINE) {
      const { value, top } = hljs.highlight(this.#language, `${text}\n`, true, state);
      appendSpans(value, node);
      state = top;
    }
    // Wrong colours do no harm, but wrong code does.
    if (node.textContent !== `${text}\n`) node.replaceChildren(`${text}\n`);
    appendToGroup(this.#code, "span", node);
    this.#lines.push({ text, node, state });
  }
}
