// Formulas: markdown-it's rules that find them, and KaTeX to draw them.
import { element } from "./dom.js";

const CODE_INDENT = 4;
export const MAX_FORMULA_LINES = 200;
const MAX_LENGTH = 10_000;

// A search ends at the next delimiter of its kind, so text full of open ones takes linear time.
// Escapes are taken in pairs, because \\[2pt] opens nothing.
const INLINE_FORMS = [
  { pattern: /\\\(((?:[^\\]|\\[^()])+)\\\)/y, type: "math" },
  { pattern: /\\\[((?:[^\\]|\\[^[\]])+)\\\]/y, type: "display_math" },
  { pattern: /\$\$((?:[^\\$]|\\[^$]|\\\$)+)\$\$/y, type: "display_math" },
  // As in Pandoc, so that "$5 and $6" and "$5-$6" are prices. Nor may a word follow, as in $HOME/$USER.
  { pattern: /(?<![\\\w])\$(?!\s)((?:[^\\$`]|\\.)+)(?<!\s)\$(?!\w)/y, type: "math" },
];

/**
 * @param {MarkdownInlineState} state
 * @param {boolean} silent
 */
export function mathInline(state, silent) {
  if (state.src[state.pos] !== "$" && state.src[state.pos] !== "\\") return false;
  for (const { pattern, type } of INLINE_FORMS) {
    pattern.lastIndex = state.pos;
    const match = pattern.exec(state.src);
    if (!match || pattern.lastIndex > state.posMax) continue;
    if (!silent) Object.assign(state.push(type, "", 0), { content: match[1], markup: match[0] });
    state.pos = pattern.lastIndex;
    return true;
  }
  return false;
}

/**
 * A formula on lines of its own, where a line such as "- b" or "=" must not be read as Markdown.
 * @param {MarkdownBlockState} state
 * @param {number} first
 * @param {number} end
 * @param {boolean} silent
 */
export function mathBlock(state, first, end, silent) {
  const textOf = (/** @type {number} */ line) =>
    state.src.slice(state.bMarks[line] + state.tShift[line], state.eMarks[line]).trimEnd();
  const [opener, environment] = /^(?:\$\$|\\\[|\\begin(\{[a-zA-Z]+\*?\}))/.exec(textOf(first)) ?? [];
  if (!opener || state.sCount[first] - state.blkIndent >= CODE_INDENT) return false;
  const closer = environment ? `\\end${environment}` : opener === "$$" ? "$$" : "\\]";
  const lines = [];
  for (let line = first; line < Math.min(end, first + MAX_FORMULA_LINES); line++) {
    const text = textOf(line);
    if (text && state.sCount[line] < state.blkIndent) return false;
    lines.push(text);
    const found = text.indexOf(closer, line === first ? opener.length : 0);
    if (found < 0 && line > first && text.startsWith(opener)) return false;
    if (found < 0) continue;
    if (found + closer.length < text.length) return false;
    if (silent) return true;
    const markup = lines.join("\n");
    const content = environment ? markup : markup.slice(opener.length, -closer.length);
    Object.assign(state.push("display_math", "", 0), { content, markup, map: [first, line + 1] });
    state.line = line + 1;
    return true;
  }
  return false;
}

/**
 * What KaTeX cannot draw is shown as it was written. Untrusted, KaTeX makes no links and loads no images.
 * @param {Pick<MarkdownToken, "type" | "content" | "markup">} token
 * @param {HTMLElement} node
 */
export function drawFormula({ type, content, markup }, node) {
  try {
    if (content.length > MAX_LENGTH) throw new Error("The formula is too long.");
    katex.render(content, node, { displayMode: type === "display_math", trust: false, strict: false, maxSize: 20 });
  } catch (error) {
    node.replaceChildren(element("code", { title: /** @type {Error} */ (error).message }, [markup]));
  }
}

// The first formula takes several frames, while the browser compiles KaTeX.
setTimeout(() => drawFormula({ type: "math", content: "\\int_0^1 \\frac{x}{2}", markup: "" }, element("span")));
