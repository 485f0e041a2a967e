// Keeps a table's rows and a block's lines of code in groups. For a new one, the browser then visits those of the last
// group, and not thousands.

const GROUP_SIZE = 50;

/**
 * @param {HTMLElement} parent
 * @param {"tbody" | "span"} tag Of a group.
 * @param {ChildNode} node
 */
export function appendToGroup(parent, tag, node) {
  const last = parent.lastElementChild;
  const hasRoom = last?.localName === tag && last.childElementCount < GROUP_SIZE;
  const group = hasRoom ? last : parent.appendChild(document.createElement(tag));
  group.append(node);
}

/** @param {ChildNode} node */
export function removeFromGroup(node) {
  const group = node.parentElement;
  node.remove();
  if (!group?.hasChildNodes()) group?.remove();
}
