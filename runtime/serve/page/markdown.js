// Shows Markdown that grows at its end.
import { parseBlocks } from "./blocks.js";
import { element } from "./dom.js";

/**
 * Makes `old` and the siblings after it equal to `nodes`. What still fits is kept, and with it the user's selection,
 * a code block's scroll position and a button that is being pressed.
 * @param {Node} parent
 * @param {ChildNode | null} old
 * @param {Node[]} nodes
 */
function patch(parent, old, nodes) {
  let next = old;
  for (const node of nodes) {
    const current = next;
    next = current?.nextSibling ?? null;
    if (!current) {
      parent.appendChild(node);
    } else if (current instanceof Text && node instanceof Text && node.data.startsWith(current.data)) {
      if (node.length > current.length) current.appendData(node.data.slice(current.length));
    } else if (!current.cloneNode().isEqualNode(node.cloneNode())) {
      current.replaceWith(node);
    } else if (!(current instanceof HTMLButtonElement)) {
      patch(current, current.firstChild, Array.from(node.childNodes));
    }
  }
  while (next?.nextSibling) next.nextSibling.remove();
  next?.remove();
}

export class MarkdownView {
  node = element("div", { class: "markdown", dir: "auto" });
  #length = 0;
  /** The text of the blocks that may still change. */
  #tail = "";
  /** @type {ChildNode | null} The block before those. */
  #settled = null;

  /** @param {string} text Starts with the text of the call before. */
  show(text) {
    if (text.length === this.#length) return;
    this.#tail += text.slice(this.#length);
    this.#length = text.length;
    const lines = this.#tail.replace(/\r?\n$|\r$/, "").split(/\r?\n/);
    const blocks = parseBlocks(lines);
    const nodes = blocks.map(({ node }) => node);
    patch(this.node, this.#settled ? this.#settled.nextSibling : this.node.firstChild, nodes);
    // A line can still turn out to belong to the block before ("2" becomes "2. "), or to make a table of the line
    // before it, which may in turn rejoin a paragraph. Nothing reaches further back.
    const lastSettled = blocks.at(-4);
    if (!lastSettled) return;
    this.#tail = this.#tail.split("\n").slice(lastSettled.end).join("\n");
    this.#settled = this.node.lastChild;
    for (let i = 0; i < 3; i++) this.#settled = this.#settled?.previousSibling ?? null;
  }
}
