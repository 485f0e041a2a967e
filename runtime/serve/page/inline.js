// Markdown inside a paragraph, in one pass. What is not closed yet stays as it was written.
import { element } from "./dom.js";

/**
 * A run of `*`, `_` or `~`, or a `[` or `![`, that waits for its other half. `index` is its place in the output.
 * @typedef {{mark: string, length: number, left: number, canClose: boolean, index: number}} Opener
 */

// These bound both the search for an opener and the depth of the result.
const MAX_OPENERS = 16;
const MAX_RUN = 6;

const SPECIAL = /\\[!-/:-@[-`{-~\n]|`+|\*+|_+|~+|!?\[|\]|\n|<|&#?\w{2,8};|\bhttps?:\/\//g;
const TARGET = /\( ?(?:<([^<>\n]*)>|((?:[^\s()]|\([^\s()]*\)){0,4000}))(?: "[^"]*"| '[^']*')? ?\)/y;
const BRACKETED_URL = /<((?:https?:\/\/|mailto:)[^\s<>]+|[^\s<>@:]+@[\w-]+\.[\w.-]+)>/y;
const BARE_URL = /[^\s<>[\]`"\u3000-\u303f\uff00-\uffef]*/y;
const BREAK_TAG = /<br ?\/?>/y;
const ENTITIES = new Map(Object.entries({ amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\u00a0" }));

/**
 * @param {RegExp} pattern A sticky or global one.
 * @param {string} text
 * @param {number} position
 */
function matchFrom(pattern, text, position) {
  pattern.lastIndex = position;
  return pattern.exec(text);
}

/** @param {string} entity */
function decodeEntity(entity) {
  const name = entity.slice(1, -1);
  const code = name[0] === "#" ? Number(`0${name.slice(1)}`) : 0;
  return Number.isInteger(code) && code > 0 && code <= 0x10ffff
    ? String.fromCodePoint(code)
    : (ENTITIES.get(name) ?? entity);
}

/**
 * A link, or null unless the address is absolute and http, https or mailto.
 * @param {string} address
 * @param {(Node | string)[]} label
 */
function link(address, label) {
  if (!/^(https?:\/\/|mailto:)/i.test(address)) return null;
  const anchor = element("a", { href: address, target: "_blank", rel: "noopener noreferrer" }, label);
  anchor.title = anchor.href;
  for (const inner of anchor.querySelectorAll("a")) inner.replaceWith(inner.textContent ?? "");
  return anchor;
}

/** @param {string} url Loses the punctuation of the sentence around it. */
function trimUrl(url) {
  let unopened = url.split(")").length - url.split("(").length;
  let end = url.length;
  while (end > 0 && (".,:;!?*_~'".includes(url[end - 1]) || (url[end - 1] === ")" && unopened-- > 0))) end--;
  return url.slice(0, end);
}

class InlineParser {
  /** @type {(Node | string)[]} */
  output = [];
  /** @type {Opener[]} */
  openers = [];
  position = 0;

  /**
   * @param {string} text
   * @param {boolean} inTable
   */
  constructor(text, inTable) {
    this.text = text;
    this.inTable = inTable;
    // Where the last run of backticks of each length is, so that a search for a closing run is never in vain.
    this.lastTicks = new Map(Array.from(text.matchAll(/`+/g), (run) => [run[0].length, run.index]));
  }

  parse() {
    for (;;) {
      const match = matchFrom(SPECIAL, this.text, this.position);
      this.output.push(this.text.slice(this.position, match?.index));
      if (!match) return this.output;
      const token = match[0];
      this.position = match.index + token.length;
      if (token.endsWith("\n")) this.output.push(element("br"));
      else if (token[0] === "\\") this.output.push(token[1]);
      else if (token[0] === "&") this.output.push(decodeEntity(token));
      else if (token[0] === "`") this.code(token);
      else if (token[0] === "h") this.bareUrl(token);
      else if (token === "<") this.angleBracket();
      else if (token === "]") this.closeLink();
      else if (token.endsWith("[")) this.open(token, 1, 1, false);
      else this.emphasis(token);
    }
  }

  /**
   * @param {string} mark
   * @param {number} length
   * @param {number} left
   * @param {boolean} canClose
   */
  open(mark, length, left, canClose) {
    if (this.openers.length === MAX_OPENERS) this.openers.shift();
    this.openers.push({ mark, length, left, canClose, index: this.output.length });
    this.output.push(mark.repeat(left));
  }

  /** @param {string} ticks */
  code(ticks) {
    const pattern = /`+/g;
    pattern.lastIndex = this.position;
    let run = (this.lastTicks.get(ticks.length) ?? 0) > this.position ? pattern.exec(this.text) : null;
    while (run && run[0] !== ticks) run = pattern.exec(this.text);
    if (!run) return void this.output.push(ticks);
    const code = this.text.slice(this.position, run.index).replaceAll("\n", " ");
    const padded = code.startsWith(" ") && code.endsWith(" ") && code.trim();
    this.output.push(element("code", {}, [padded ? code.slice(1, -1) : code]));
    this.position = pattern.lastIndex;
  }

  /** @param {string} scheme */
  bareUrl(scheme) {
    const rest = trimUrl(matchFrom(BARE_URL, this.text, this.position)?.[0] ?? "");
    this.position += rest.length;
    this.output.push((rest && link(scheme + rest, [scheme + rest])) || scheme);
  }

  angleBracket() {
    const start = this.position - 1;
    // A cell has no other way to break a line, and models know it.
    const lineBreak = this.inTable && matchFrom(BREAK_TAG, this.text, start);
    const match = lineBreak || matchFrom(BRACKETED_URL, this.text, start);
    if (!match) return void this.output.push("<");
    this.position = start + match[0].length;
    if (lineBreak) this.output.push(element("br"));
    else this.output.push(link(match[1].includes(":") ? match[1] : `mailto:${match[1]}`, [match[1]]) ?? match[0]);
  }

  closeLink() {
    const opener = this.openers.findLast(({ mark }) => mark.endsWith("["));
    const target = opener && matchFrom(TARGET, this.text, this.position);
    if (!target) {
      this.openers = this.openers.filter((other) => other !== opener);
      return void this.output.push("]");
    }
    this.position += target[0].length;
    const isImage = opener.mark === "![";
    this.openers = this.openers.filter(({ index, mark }) => index < opener.index && (isImage || mark !== "["));
    const address = (target[1] ?? target[2]).replace(/&#?\w{2,8};/g, decodeEntity);
    const label = this.output.splice(opener.index).slice(1).filter(Boolean);
    const anchor = link(address, label.length ? label : [address]);
    if (isImage) anchor?.classList.add("image");
    this.output.push(anchor ?? element("span", {}, [opener.mark, label, `]${target[0]}`].flat()));
  }

  /** @param {string} run */
  emphasis(run) {
    const mark = run[0];
    if (mark === "~" ? run.length !== 2 : run.length > MAX_RUN) return void this.output.push(run);
    const { canOpen, canClose } = flanks(mark, this.text[this.position - run.length - 1], this.text[this.position]);
    /** @param {Opener} opener CommonMark's rule of three, which keeps `*a**b*` whole. */
    const fits = (opener) =>
      opener.mark === mark &&
      !((opener.canClose || canOpen) && (opener.length + run.length) % 3 === 0 && run.length % 3 !== 0);
    let left = run.length;
    while (canClose && left > 0) {
      const opener = this.openers.findLast(fits);
      if (!opener) break;
      const used = Math.min(left, opener.left, 2);
      left -= used;
      opener.left -= used;
      const tag = mark === "~" ? "s" : used === 2 ? "strong" : "em";
      this.output.push(element(tag, {}, this.output.splice(opener.index + 1)));
      this.output[opener.index] = mark.repeat(opener.left);
      this.openers.length = this.openers.indexOf(opener) + (opener.left > 0 ? 1 : 0);
    }
    if (canOpen && left > 0) this.open(mark, run.length, left, canClose);
    else this.output.push(mark.repeat(left));
  }
}

/**
 * CommonMark's flanking rules, except that `**注意：**文字` closes: those scripts have no spaces to put there.
 * @param {string} mark
 */
function flanks(mark, before = " ", after = " ") {
  const space = /\s/;
  const punctuation = /[\p{P}\p{S}]/u;
  const boundary = /[\s\p{P}\p{S}\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}]/u;
  const left = !space.test(after) && (!punctuation.test(after) || boundary.test(before));
  const right = !space.test(before) && (!punctuation.test(before) || boundary.test(after));
  if (mark !== "_") return { canOpen: left, canClose: right };
  return {
    canOpen: left && (!right || punctuation.test(before)),
    canClose: right && (!left || punctuation.test(after)),
  };
}

/** @param {string} text */
export function parseInline(text, inTable = false) {
  /** @type {(Node | string)[]} */
  const joined = [];
  for (const part of new InlineParser(text, inTable).parse()) {
    const last = joined.length - 1;
    if (typeof part === "string" && typeof joined[last] === "string") joined[last] += part;
    else if (part) joined.push(part);
  }
  return joined;
}
