// Markdown's blocks. Each level of nesting reads its lines once, and the levels are bounded, so time is linear.
import { copyButton, element } from "./dom.js";
import { parseInline } from "./inline.js";

/**
 * A reader gives the block that starts at a line and the line after it, or null if its kind does not start there.
 * @typedef {{node: HTMLElement, end: number}} Block
 * @typedef {(lines: string[], start: number, depth: number) => Block | null} Reader
 */

const MAX_DEPTH = 12;
const MAX_COLUMNS = 64; // Short rows are padded, which would otherwise be quadratic.

const FENCE = /^( {0,3})(`{3,}(?=[^`]*$)|~{3,})/;
const HEADING = /^ {0,3}(#{1,6})(?:[ \t]|$)/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( {0,3})(\d{1,9})?((?<=\d)[.)]|(?<!\d)[-+*])( {1,4}(?! )|[ \t]|$)/;
const UNDERLINE = /^ {0,3}(=+|-{2,}) *$/; // One dash is more likely a list that has only begun.

/** @param {string} line */
const isBlank = (line) => !/\S/.test(line);
/** @param {string} line */
const isRule = (line) => /^ {0,3}[-*_]/.test(line) && /^(-{3,}|\*{3,}|_{3,})$/.test(line.replace(/\s/g, ""));
/** @param {string} line */
const startsBlock = (line) => isRule(line) || [FENCE, HEADING, QUOTE, ITEM].some((pattern) => pattern.test(line));

/**
 * Takes up to `wanted` columns of indentation off a line, and says how many there were.
 * @param {string} line
 * @param {number} wanted
 */
function dedent(line, wanted) {
  let columns = 0;
  let i = 0;
  for (; columns < wanted && (line[i] === " " || line[i] === "\t"); i++) {
    columns += line[i] === " " ? 1 : 4 - (columns % 4);
  }
  return { columns, rest: " ".repeat(Math.max(0, columns - wanted)) + line.slice(i) };
}

/**
 * Whether a line without a quote's or an item's prefix still goes on with the paragraph inside it.
 * @param {string[]} inner
 * @param {string} line
 */
function continuesLazily(inner, line) {
  const last = inner[inner.length - 1];
  return !isBlank(line) && !startsBlock(line) && !isBlank(last) && !FENCE.test(last) && !HEADING.test(last);
}

/**
 * @param {string} language
 * @param {string[]} lines
 */
function codeBlock(language, lines) {
  // The button reads the text at the click, because the block may have grown around it.
  const copy = copyButton("Copy code", (button) => button.closest("figure")?.querySelector("pre")?.textContent ?? "");
  return element("figure", {}, [
    element("figcaption", {}, [element("span", {}, [language]), copy]),
    element("pre", { tabindex: "0" }, [element("code", {}, [lines.join("\n")])]),
  ]);
}

/** @type {Reader} */
function fencedCode(lines, start) {
  const match = FENCE.exec(lines[start]);
  if (!match) return null;
  const [opening, indent, fence] = match;
  /** @param {string} line */
  const closes = (line) => /^ {0,3}(`+|~+)\s*$/.test(line) && line.includes(fence);
  let end = start + 1;
  while (end < lines.length && !closes(lines[end])) end++;
  const code = lines.slice(start + 1, end).map((line) => dedent(line, indent.length).rest);
  return { node: codeBlock(lines[start].slice(opening.length).trim().split(/\s/, 1)[0], code), end: end + 1 };
}

/** @type {Reader} */
function indentedCode(lines, start) {
  let end = start;
  while (end < lines.length && (isBlank(lines[end]) || dedent(lines[end], 4).columns >= 4)) end++;
  if (end === start) return null;
  while (isBlank(lines[end - 1])) end--;
  const code = lines.slice(start, end).map((line) => dedent(line, 4).rest);
  return { node: codeBlock("", code), end };
}

/** @type {Reader} */
function heading(lines, start) {
  const match = HEADING.exec(lines[start]);
  if (!match) return null;
  const text = lines[start].slice(match[0].length).trim();
  const tag = /** @type {"h1"} */ (`h${match[1].length}`);
  return { node: element(tag, {}, parseInline(text.replace(/(^|\s)#+$/, "").trim())), end: start + 1 };
}

/** @type {Reader} */
function rule(lines, start) {
  return isRule(lines[start]) ? { node: element("hr"), end: start + 1 } : null;
}

/** @type {Reader} */
function quote(lines, start, depth) {
  if (depth >= MAX_DEPTH || !QUOTE.test(lines[start])) return null;
  /** @type {string[]} */
  const inner = [];
  let end = start;
  for (; end < lines.length && (QUOTE.test(lines[end]) || continuesLazily(inner, lines[end])); end++) {
    inner.push(lines[end].replace(QUOTE, ""));
  }
  return { node: element("blockquote", {}, nested(inner, depth)), end };
}

/** @type {Reader} */
function list(lines, start, depth) {
  let item = depth < MAX_DEPTH ? ITEM.exec(lines[start]) : null;
  if (!item) return null;
  const [, , number, marker] = item;
  const node = number ? element("ol", Number(number) === 1 ? {} : { start: `${Number(number)}` }) : element("ul");
  let end = start;
  while (item?.[3] === marker && !isRule(lines[end])) {
    const width = item[0].length + (item[4] ? 0 : 1);
    const inner = [lines[end].slice(item[0].length)];
    for (end++; end < lines.length; end++) {
      const { columns, rest } = dedent(lines[end], width);
      // Models indent bullets under "1. " by two spaces, where CommonMark wants three.
      const isSublist = number && columns >= item[1].length + 2 && /^[-+*] /.test(rest);
      if (columns < width && !isBlank(rest) && !isSublist && !continuesLazily(inner, rest)) break;
      inner.push(rest);
    }
    node.append(element("li", {}, nested(inner, depth)));
    item = ITEM.exec(lines[end] ?? "");
  }
  return { node, end };
}

/** @param {string} line */
function cells(line) {
  const parts = line.trim().split(/(?<!\\)\|/);
  if (parts[0] === "") parts.shift();
  if (parts.at(-1) === "") parts.pop();
  return parts.map((cell) => cell.trim().replaceAll("\\|", "|"));
}

/**
 * The alignment of each column, if a table starts at this line.
 * @param {string[]} lines
 * @param {number} start
 */
function tableColumns(lines, start) {
  if (!lines[start].includes("|") || !lines[start + 1]?.includes("|")) return null;
  const rules = cells(lines[start + 1]);
  if (!rules.length || rules.length > MAX_COLUMNS || !rules.every((cell) => /^:?-+:?$/.test(cell))) return null;
  if (rules.length !== cells(lines[start]).length) return null;
  return rules.map((cell) => (!cell.endsWith(":") ? "left" : cell.startsWith(":") ? "center" : "right"));
}

/** @type {Reader} */
function table(lines, start) {
  const columns = tableColumns(lines, start);
  if (!columns) return null;
  /**
   * @param {"th" | "td"} tag
   * @param {string[]} texts
   */
  const row = (tag, texts) => {
    const parts = columns.map((side, i) => element(tag, { class: side }, parseInline(texts[i] ?? "", true)));
    return element("tr", {}, parts);
  };
  const head = element("thead", {}, [row("th", cells(lines[start]))]);
  const body = element("tbody");
  let end = start + 2;
  while (end < lines.length && !isBlank(lines[end]) && !startsBlock(lines[end])) {
    body.append(row("td", cells(lines[end++])));
  }
  return { node: element("div", { class: "table" }, [element("table", {}, [head, body])]), end };
}

/**
 * @param {string[]} lines
 * @param {number} start
 * @returns {Block}
 */
function paragraph(lines, start) {
  let end = start + 1;
  /** @param {string} line */
  const ends = (line) => isBlank(line) || UNDERLINE.test(line) || startsBlock(line);
  while (end < lines.length && !ends(lines[end]) && !tableColumns(lines, end)) end++;
  const trimmed = lines.slice(start, end).map((line) => line.trim());
  const content = parseInline(trimmed.join("\n"));
  if (!UNDERLINE.test(lines[end] ?? "")) return { node: element("p", {}, content), end };
  return { node: element(lines[end].includes("=") ? "h1" : "h2", {}, content), end: end + 1 };
}

/**
 * @param {string[]} lines
 * @param {number} depth
 */
function nested(lines, depth) {
  return parseBlocks(lines, depth + 1).map(({ node }) => node);
}

/**
 * @param {string[]} lines
 * @returns {Block[]}
 */
export function parseBlocks(lines, depth = 0) {
  const blocks = [];
  for (let start = 0; start < lines.length; ) {
    if (isBlank(lines[start])) {
      start++;
      continue;
    }
    /** @type {Block | null} */
    let block = null;
    for (const read of [indentedCode, fencedCode, heading, rule, quote, list, table]) {
      block ??= read(lines, start, depth);
    }
    block ??= paragraph(lines, start);
    blocks.push(block);
    start = block.end;
  }
  return blocks;
}
