// Keeps the end of the conversation in view, but only while the user leaves it there.
import { byId } from "./dom.js";

const NEAR_END = 48; // Pixels.
const scroller = byId("scroller", HTMLElement);
const latest = byId("latest", HTMLElement);
let following = true;
let lastTop = 0;

const distanceToEnd = () => scroller.scrollHeight - scroller.clientHeight - scroller.scrollTop;

function noticeMovement() {
  // Content that shrinks also moves the view up, but leaves it at the end.
  if (scroller.scrollTop < lastTop && distanceToEnd() > 2) following = false;
  if (scroller.scrollTop > lastTop && distanceToEnd() < NEAR_END) following = true;
  lastTop = scroller.scrollTop;
  latest.hidden = distanceToEnd() < NEAR_END;
}

export function scrollToEnd() {
  following = true;
  scroller.scrollTop = scroller.scrollHeight;
  lastTop = scroller.scrollTop;
  latest.hidden = true;
}

/** @param {Element} node */
export function scrollToNode(node) {
  node.scrollIntoView();
  noticeMovement();
}

/** @param {() => void} change Alters the messages. */
export function keepingPlace(change) {
  noticeMovement(); // The scroll event comes a frame late.
  change();
  if (following) scrollToEnd();
  else noticeMovement();
}

export function startScrolling() {
  latest.onclick = scrollToEnd;
  scroller.onscroll = noticeMovement;
  // A smooth scroll starts so slowly that the next token would cancel it.
  /** @param {WheelEvent} event */
  const onWheel = (event) => {
    if (event.deltaY < -Math.abs(event.deltaX) && scroller.scrollTop > 0) following = false;
  };
  scroller.addEventListener("wheel", onWheel, { passive: true });
  new ResizeObserver(() => following && scrollToEnd()).observe(scroller);
}
