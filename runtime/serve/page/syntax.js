// Markdown as models write it: markdown-it's CommonMark and tables, with formulas and a few habits added.
import { mathBlock, mathInline } from "./math.js";

const MAX_COLUMNS = 64;
const MAX_ADDRESS = 2048;
const CJK = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}]/u;

/**
 * A cell cannot hold a line break, so models write `<br>` there.
 * @param {MarkdownInlineState} state
 * @param {boolean} silent
 */
function breakInCell(state, silent) {
  const tag = state.env.inCell && /^<br ?\/?>/i.exec(state.src.slice(state.pos, state.pos + "<br />".length));
  if (!tag) return false;
  if (!silent) state.push("hardbreak", "br", 0);
  state.pos += tag[0].length;
  return true;
}

/**
 * Shows the header of too wide a table as text. Short rows are padded, so its cells would grow as the square of its text.
 * @param {MarkdownBlockState} state
 * @param {number} line
 */
function wideTable(state, line) {
  const next = state.src.slice(state.bMarks[line + 1], state.eMarks[line + 1]);
  if (!/^[\s>|:-]+$/.test(next) || (next.match(/-+/g)?.length ?? 0) <= MAX_COLUMNS) return false;
  state.push("paragraph_open", "p", 1);
  state.push("inline", "", 0).content = state.src.slice(state.bMarks[line], state.eMarks[line]);
  state.push("paragraph_close", "p", -1);
  state.line = line + 1;
  return true;
}

function newParser() {
  const parser = markdownit({ html: false, linkify: true });
  parser.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url);
  parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false }); // main.py is no address.
  // Without a limit, each open "[a](" would be followed to the end of the text.
  const { parseLinkDestination } = parser.helpers;
  parser.helpers.parseLinkDestination = (text, start, end) =>
    parseLinkDestination(text, start, Math.min(end, start + MAX_ADDRESS));
  return parser;
}

// There are two, so that only the blocks that have changed need their text parsed.
const blocks = newParser();
blocks.disable(["inline", "linkify"]);
blocks.block.ruler.before("table", "wide_table", wideTable);
blocks.block.ruler.before("table", "math", mathBlock, { alt: ["paragraph", "blockquote", "list"] });

const inlines = newParser();
inlines.inline.ruler.before("escape", "math", mathInline);
inlines.inline.ruler.before("autolink", "break_in_cell", breakInCell);

// CommonMark wants a space outside emphasis that has punctuation inside, as in **注意：**文字, but these scripts have none.
const { prototype } = inlines.inline.State;
const scanDelimiters = prototype.scanDelims;
/**
 * @param {number} start
 * @param {boolean} canSplitWord
 */
prototype.scanDelims = function (start, canSplitWord) {
  const run = scanDelimiters.call(this, start, canSplitWord);
  const before = this.src[start - 1] ?? " ";
  const after = this.src[start + run.length] ?? " ";
  run.can_open ||= canSplitWord && CJK.test(before) && /\S/.test(after);
  run.can_close ||= canSplitWord && CJK.test(after) && /\S/.test(before);
  return run;
};

/**
 * The text of each block is left in a token of type "inline". Link definitions go into `environment`.
 * @param {string} text
 * @param {MarkdownEnvironment} environment
 */
export function parseBlocks(text, environment) {
  return blocks.parse(text, environment);
}

/**
 * @param {string} text
 * @param {MarkdownEnvironment} environment
 */
export function parseInline(text, environment) {
  // In a cell, a bar is escaped even within code, which this markdown-it does not know.
  const unescaped = environment.inCell ? text.replace(/`[^`]*`/g, (code) => code.replaceAll("\\|", "|")) : text;
  return inlines.parseInline(unescaped, environment)[0]?.children ?? [];
}
