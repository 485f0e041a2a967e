// Cuts a very long paragraph into pieces. A browser lays out all of a paragraph's lines again for each new word, but
// leaves alone a piece that has not changed.
import { parseInline } from "./syntax.js";

// Characters. A piece starts on a new line, so no paragraph of a usual length is to be cut.
const MIN_LENGTH = 3000;
// How far a cut is looked for, and how far after it the end of emphasis, a link or a formula is. That much text is
// drawn again in the frame that makes the cut.
const SEARCH = 150;
const REACH = 350;
// The best first. Each matches what lies between two pieces.
const CUTS = [/(?<=[^\s\\])\n(?=\S)/, /(?<=[.!?]) (?=\S)/, /(?<=[。！？])(?=\p{L})/u, /(?<=\S) (?=\S)/];

/** @typedef {{start: number, end: number}} Cut */

/**
 * What a text shows, in a form that can be joined and compared.
 * @param {string} text
 * @param {MarkdownEnvironment} environment
 */
function meaningOf(text, environment) {
  const meanings = parseInline(text, environment).map(({ type, attrs, content }) => {
    if (type === "softbreak") return "\n";
    return type === "text" ? content : `\0${type} ${attrs} ${content}\0`;
  });
  return meanings.join("");
}

/**
 * A cut soon after `from` that parts no markup, in the piece that begins at `pieceStart`.
 * @param {string} text
 * @param {number} pieceStart
 * @param {number} from
 * @param {MarkdownEnvironment} environment
 * @returns {Cut | undefined}
 */
function cutAfter(text, pieceStart, from, environment) {
  const near = text.slice(from, from + SEARCH);
  const match = CUTS.map((pattern) => pattern.exec(near)).find(Boolean);
  if (!match) return undefined;
  const start = from + match.index;
  const end = start + match[0].length;
  const before = meaningOf(text.slice(pieceStart, start), environment);
  const after = meaningOf(text.slice(end, end + REACH), environment);
  const together = meaningOf(text.slice(pieceStart, end + REACH), environment);
  return before + match[0] + after === together ? { start, end } : undefined;
}

export class ParagraphCutter {
  /** @type {Cut[]} */
  #cuts = [];
  #searchFrom = MIN_LENGTH;
  /** The text that the cuts so far depend on. It is all there before one is made, so more text moves none. */
  #examined = "";
  /** @type {string | undefined} */
  #links;

  /**
   * Each piece, and the blank that was between it and the one before.
   * @param {string} text
   * @param {MarkdownEnvironment} environment
   */
  cut(text, environment) {
    if (text.slice(0, this.#examined.length) !== this.#examined || environment.links !== this.#links) {
      this.#cuts = [];
      this.#searchFrom = MIN_LENGTH;
      this.#examined = "";
      this.#links = environment.links;
    }
    while (this.#searchFrom + SEARCH + REACH <= text.length) this.#search(text, environment);
    return [{ start: 0, end: 0 }, ...this.#cuts].map(({ start, end }, i) => ({
      gap: text.slice(start, end),
      text: text.slice(end, this.#cuts[i]?.start),
    }));
  }

  /**
   * @param {string} text
   * @param {MarkdownEnvironment} environment
   */
  #search(text, environment) {
    const from = this.#searchFrom;
    const pieceStart = this.#cuts.at(-1)?.end ?? 0;
    const cut = cutAfter(text, pieceStart, from, environment);
    if (cut) this.#cuts.push(cut);
    this.#examined = text.slice(0, from + SEARCH + REACH);
    // The steps grow with the piece, so a text that cannot be cut takes linear time.
    this.#searchFrom = cut ? cut.end + MIN_LENGTH : from + Math.ceil((from - pieceStart) / 4);
  }
}
