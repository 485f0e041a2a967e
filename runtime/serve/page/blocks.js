// Finds the blocks of a text that grows at its end. Only its last lines are parsed again.
import { MAX_FORMULA_LINES } from "./math.js";
import { parseBlocks } from "./syntax.js";

// No rule looks further ahead than the one for formulas, so more text changes nothing above these lines.
const OPEN_LINES = MAX_FORMULA_LINES + 2;
const HEADER_LINES = 2;
const TABLE_RULE = /^[\s>|:-]+$/;

/**
 * Where parsing can begin again: at a block, or an item or a row of one that lies in no other.
 * @typedef {object} Restart
 * @property {number} index Of its token.
 * @property {number} line
 * @property {number} reopening How many tokens then only open its list or table once more.
 * @property {number} [header] For a row, the first line of its table.
 */

/**
 * The last that more text cannot change.
 * @param {MarkdownToken[]} tokens
 * @param {string[]} lines
 */
function lastRestart(tokens, lines) {
  /** @type {Restart[]} */
  const restarts = [];
  let block = { index: 0, line: 0 };
  /** @type {number[]} */
  let rows = [];
  for (const [index, { type, level, map, nesting }] of tokens.entries()) {
    if (level === 0 && nesting >= 0 && map) {
      block = { index, line: map[0] };
      rows = [];
      restarts.push({ ...block, reopening: 0 });
    } else if (level === 1 && type === "list_item_open" && map) {
      // At the start of a text, an item above a line of dashes could be a table's header.
      const mayHeadTable = TABLE_RULE.test(lines[map[0] + 1] ?? "");
      if (index > block.index + 1 && !mayHeadTable) restarts.push({ index, line: map[0], reopening: 1 });
    } else if (level === 2 && type === "tr_open" && tokens[index - 1].type !== "thead_open") {
      const line = block.line + HEADER_LINES + rows.length;
      rows.push(index);
      restarts.push({ index, line, header: block.line, reopening: rows[0] - block.index });
    }
  }
  return restarts.findLast(({ line }) => line <= lines.length - OPEN_LINES);
}

export class BlockParser {
  #settledText = "";
  /** @type {MarkdownToken[]} */
  #settledTokens = [];
  /** The lines of the header, if the settled text ends within a table. */
  #header = "";
  #reopening = 0;

  /**
   * Gives what `parseBlocks` does, with the same objects as before for the tokens that are settled.
   * @param {string} written
   * @param {MarkdownEnvironment} environment
   */
  parse(written, environment) {
    const text = written.replace(/\r\n?/g, "\n");
    if (text.slice(0, this.#settledText.length) !== this.#settledText) this.#forget();
    const source = this.#header + text.slice(this.#settledText.length);
    const parsed = parseBlocks(source, environment);
    const tokens = this.#settledTokens.concat(parsed.slice(this.#reopening));
    // A link definition leaves no token, so it has to be read each time.
    if (!environment.references) this.#settle(source.split("\n"), parsed);
    return tokens;
  }

  #forget() {
    this.#settledText = "";
    this.#settledTokens = [];
    this.#header = "";
    this.#reopening = 0;
  }

  /**
   * @param {string[]} lines
   * @param {MarkdownToken[]} tokens
   */
  #settle(lines, tokens) {
    const restart = lastRestart(tokens, lines);
    if (!restart || restart.index <= this.#reopening) return;
    const { index, line, header, reopening } = restart;
    this.#settledText += `${lines.slice(0, line).join("\n")}\n`.slice(this.#header.length);
    this.#settledTokens = this.#settledTokens.concat(tokens.slice(this.#reopening, index));
    this.#header = header === undefined ? "" : `${lines.slice(header, header + HEADER_LINES).join("\n")}\n`;
    this.#reopening = reopening;
  }
}
