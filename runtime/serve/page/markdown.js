// Shows Markdown that grows at its end. Each time, the tokens are compared with those that are shown, and the nodes of
// those that still fit are kept: with them the user's selection, a scroll position and a button that is being pressed.
import { BlockParser } from "./blocks.js";
import { CodeView } from "./code.js";
import { element } from "./dom.js";
import { appendToGroup, removeFromGroup } from "./groups.js";
import { drawFormula } from "./math.js";
import { ParagraphCutter } from "./pieces.js";
import { parseInline } from "./syntax.js";

/**
 * What one token shows. `inside` takes the tokens up to its closing one, and `fill` shows its content.
 * @typedef {{node?: ChildNode, inside?: HTMLElement,
 *   fill?: (token: MarkdownToken, environment: MarkdownEnvironment) => void}} Part
 */

const STARTS_RIGHT_TO_LEFT = /^\P{L}*(?=\p{L})[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}]/u;
const MAX_EMPHASIS_DEPTH = 16; // markdown-it limits only blocks and links, and a deep tree brings a tab down.

/** @param {string | null} href */
function link(href) {
  return element("a", { href: href ?? "", target: "_blank", rel: "noopener noreferrer" });
}

/**
 * @param {Text} node
 * @param {string} text
 */
function growText(node, text) {
  if (text.startsWith(node.data)) node.appendData(text.slice(node.length));
  else node.data = text;
}

/** @param {MarkdownToken} token One that opens an element. */
function containerFor(token) {
  if (token.tag === "a") return link(token.attrGet("href"));
  const node = document.createElement(token.tag);
  const start = token.attrGet("start");
  if (start !== null) node.setAttribute("start", start);
  const alignment = token.attrGet("style")?.replace("text-align:", "");
  if (alignment) node.className = alignment;
  return node;
}

/**
 * @param {MarkdownToken} token
 * @param {HTMLElement} parent
 * @returns {Part}
 */
function partFor(token, parent) {
  if (token.nesting < 0) return {};
  if (token.type === "tbody_open") return { inside: parent }; // Its rows come in groups.
  if (token.nesting > 0) {
    const inside = containerFor(token);
    return { inside, node: token.tag === "table" ? element("div", { class: "table" }, [inside]) : inside };
  }
  switch (token.type) {
    case "inline": {
      if (parent instanceof HTMLParagraphElement) {
        const paragraph = new ParagraphView(parent);
        return { fill: ({ content }, environment) => paragraph.show(content, environment) };
      }
      const list = new TokenList(parent);
      const inCell = parent instanceof HTMLTableCellElement;
      return { fill: ({ content }, environment) => list.show(parseInline(content, { ...environment, inCell }), {}) };
    }
    case "fence":
    case "code_block": {
      const code = new CodeView(token.info);
      return { node: code.node, fill: ({ content }) => code.show(content) };
    }
    case "math":
    case "display_math": {
      const node = element("span", { class: token.type === "math" ? "math" : "math display", dir: "ltr" });
      return { node, fill: (formula) => drawFormula(formula, node) };
    }
    case "image": {
      // Fetching it would tell its host what the model chose to put in the address.
      const node = link(token.attrGet("src"));
      node.className = "image";
      return { node, fill: ({ content }) => node.replaceChildren(content || node.href) };
    }
    case "code_inline": {
      const text = new Text();
      return { node: element("code", {}, [text]), fill: ({ content }) => growText(text, content) };
    }
    case "softbreak":
    case "hardbreak":
    case "hr":
      return { node: document.createElement(token.tag) };
    default: {
      const node = new Text();
      return { node, fill: ({ content }) => growText(node, content) };
    }
  }
}

/**
 * Whether one token's part can show the other.
 * @param {MarkdownToken} a
 * @param {MarkdownToken} b
 */
function haveSameShape(a, b) {
  if (a === b) return true;
  return a.type === b.type && a.tag === b.tag && a.info === b.info && String(a.attrs) === String(b.attrs);
}

/**
 * @param {HTMLElement} parent
 * @param {ChildNode} node
 */
function append(parent, node) {
  if (parent.localName === "table" && node.nodeName === "TR") appendToGroup(parent, "tbody", node);
  else parent.append(node);
}

/** @param {ChildNode} node */
function remove(node) {
  if (node.parentElement?.localName === "tbody") removeFromGroup(node);
  else node.remove();
}

class TokenList {
  /** @type {(Part & {token: MarkdownToken})[]} */
  #parts = [];
  #root;

  /** @param {HTMLElement} root */
  constructor(root) {
    this.#root = root;
  }

  /**
   * @param {MarkdownToken[]} tokens
   * @param {MarkdownEnvironment} environment
   * @param {boolean} hasNewLinks Whether link definitions have changed, and with them what any bracket may mean.
   */
  show(tokens, environment, hasNewLinks = false) {
    const changed = this.#parts.findIndex((part, i) => !tokens[i] || !haveSameShape(part.token, tokens[i]));
    if (changed >= 0) for (const { node } of this.#parts.splice(changed)) if (node) remove(node);
    const parents = [this.#root];
    for (const [i, token] of tokens.entries()) {
      let part = this.#parts[i];
      if (!part) {
        const parent = parents.at(-1) ?? this.#root;
        const isTooDeep = parents.length > MAX_EMPHASIS_DEPTH && /^(em|strong|s)_open$/.test(token.type);
        part = { ...(isTooDeep ? { inside: parent } : partFor(token, parent)), token };
        part.fill?.(token, environment);
        if (part.node) append(parent, part.node);
        this.#parts.push(part);
      } else if (part.token.content !== token.content || (hasNewLinks && token.content.includes("["))) {
        part.fill?.(token, environment);
      }
      part.token = token;
      if (part.inside) parents.push(part.inside);
      if (token.nesting < 0) parents.pop();
    }
  }
}

class ParagraphView {
  #cutter = new ParagraphCutter();
  /** @type {{gap: string, text?: string, nodes: ChildNode[], list: TokenList}[]} */
  #pieces = [];
  /** @type {string | undefined} */
  #links;
  #root;

  /** @param {HTMLElement} root */
  constructor(root) {
    this.#root = root;
  }

  /**
   * @param {string} content
   * @param {MarkdownEnvironment} environment
   */
  show(content, environment) {
    const pieces = this.#cutter.cut(content, environment);
    const changed = this.#pieces.findIndex(({ gap }, i) => gap !== pieces[i]?.gap);
    if (changed >= 0) for (const node of this.#pieces.splice(changed).flatMap(({ nodes }) => nodes)) node.remove();
    for (const [i, { gap, text }] of pieces.entries()) {
      const piece = this.#pieces[i] ?? this.#addPiece(gap);
      if (piece.text === text && this.#links === environment.links) continue;
      piece.text = text;
      piece.list.show(parseInline(text, environment), {});
    }
    this.#links = environment.links;
  }

  /** @param {string} gap It stays in the document, so that a selection is copied as it was written. */
  #addPiece(gap) {
    const node = element("span", { class: "piece" });
    const nodes = [gap === "\n" ? element("br") : new Text(gap), node];
    this.#root.append(...nodes);
    this.#pieces.push({ gap, nodes, list: new TokenList(node) });
    return this.#pieces[this.#pieces.length - 1];
  }
}

export class MarkdownView {
  node = element("div", { class: "markdown" });
  #parser = new BlockParser();
  #blocks = new TokenList(this.node);
  #text = "";
  #links = "";

  /** @param {string} text */
  show(text) {
    if (text === this.#text) return;
    this.#text = text;
    // With dir="auto", the browser would search for the first letter again for each node that is added.
    const direction = STARTS_RIGHT_TO_LEFT.test(text) ? "rtl" : "ltr";
    if (this.node.dir !== direction) this.node.dir = direction; // Setting it styles the whole answer again.
    /** @type {MarkdownEnvironment} */
    const environment = {};
    const tokens = this.#parser.parse(text, environment);
    const links = JSON.stringify(environment.references ?? {});
    this.#blocks.show(tokens, { ...environment, links }, links !== this.#links);
    this.#links = links;
  }
}

/**
 * Text as a block of code, with a fence that nothing in it can close.
 * @param {string} text
 */
export function fenced(text, language = "") {
  const longestRun = (text.match(/`+/g) ?? []).reduce((longest, run) => Math.max(longest, run.length), 2);
  const fence = "`".repeat(longestRun + 1);
  return `${fence}${language}\n${text.replace(/\n$/, "")}\n${fence}`;
}
