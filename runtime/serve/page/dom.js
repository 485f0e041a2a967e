// Building and finding elements. Strings always become text nodes: nothing on this page parses HTML.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {Iterable<Node | string>} children
 */
export function element(tag, attributes = {}, children = []) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children) node.append(child);
  return node;
}

/**
 * @template {Element} Type
 * @param {string} id
 * @param {new () => Type} type
 */
export function byId(id, type) {
  const node = document.getElementById(id);
  if (!(node instanceof type)) throw new Error(`index.html has no ${type.name} #${id}`);
  return node;
}

/** @param {string} name A symbol of the sprite in index.html. */
function icon(name) {
  const namespace = "http://www.w3.org/2000/svg";
  const svg = document.createElementNS(namespace, "svg");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(namespace, "use")).setAttribute("href", `#icon-${name}`);
  return svg;
}

/**
 * @param {string} label
 * @param {string} className
 * @param {() => void} action
 */
export function textButton(label, className, action) {
  const button = element("button", { type: "button", class: className }, [label]);
  button.onclick = action;
  return button;
}

/**
 * @param {string} name
 * @param {string} label
 * @param {() => void} action
 */
export function iconButton(name, label, action) {
  const button = element("button", { type: "button", class: "icon", "aria-label": label, title: label }, [icon(name)]);
  button.onclick = action;
  return button;
}

/**
 * @param {string} label
 * @param {() => string} text
 */
export function copyButton(label, text) {
  const button = iconButton("copy", label, async () => {
    const copied = await copy(text());
    button.focus();
    button.replaceChildren(icon(copied ? "check" : "close"));
    announce(copied ? "Copied." : "The browser refused to copy.");
    setTimeout(() => button.replaceChildren(icon("copy")), 1500);
  });
  return button;
}

/** @param {string} text */
async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // Plain HTTP on a local network has no navigator.clipboard.
    const field = document.body.appendChild(element("textarea", { class: "unseen", readonly: "" }, [text]));
    field.select();
    const copied = document.execCommand("copy");
    field.remove();
    return copied;
  }
}

/** @param {string} text What a screen reader is to say. */
export function announce(text) {
  byId("announcer", HTMLElement).textContent = text;
}

/**
 * Whether a key belongs to an input method. Safari ends the composition first, and leaves only the key code.
 * @param {KeyboardEvent} event
 */
export function isComposing(event) {
  return event.isComposing || event.keyCode === 229;
}

/**
 * Makes Enter call `send`. A touch keyboard has no Shift+Enter, so there Enter stays a line break.
 * @param {HTMLTextAreaElement} field
 * @param {() => void} send
 */
export function sendOnEnter(field, send) {
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || isComposing(event)) return;
    if (matchMedia("(pointer: coarse)").matches && !event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    send();
  });
}

/** @param {HTMLTextAreaElement} field */
export function fitHeight(field) {
  // The parent keeps its height meanwhile, or the messages beside it would lose their scroll position.
  const parent = field.parentElement ?? field;
  parent.style.minHeight = `${parent.offsetHeight}px`;
  field.style.height = "auto";
  field.style.height = `${field.scrollHeight}px`;
  parent.style.minHeight = "";
}
