// The open conversation's messages, which stay scrolled to their end until the user scrolls away.

import { byId } from "./dom.js";
import { ReplyView, UserView } from "./message.js";

const NEAR_END_PX = 32;
// Drawing rests for this many times as long as it took, since the model may be running on the same cores.
const REST = 8;
const LEAST_REST_MS = 40;

const scroller = byId("scroller");
const list = byId("messages");
let views = new Map();
let following = true;
let lastTop = 0;
let undrawn = null;
let restMs = 0;

/** `actions` has `retry` and `edit`. */
export function show({ messages, busy }, actions) {
  const viewOf = (message) =>
    views.get(message) ?? new (message.role === "user" ? UserView : ReplyView)(message, actions);
  views = new Map(messages.map((message) => [message, viewOf(message)]));
  const nodes = [...views.values()].map((view) => view.node);
  const wanted = new Set(nodes);
  for (const node of [...list.children]) if (!wanted.has(node)) node.remove();
  list.append(...nodes.slice(list.children.length));

  const lastTurn = messages.findLastIndex((message) => message.role === "user");
  messages.forEach((message, position) => {
    const growing = busy && position === messages.length - 1;
    views.get(message).update({ growing, canRedo: !busy && position >= lastTurn });
  });
}

/** Draws the open conversation's growing reply, soon. */
export function grow(reply) {
  if (!views.has(reply)) return;
  if (!undrawn) setTimeout(() => requestAnimationFrame(draw), Math.max(LEAST_REST_MS, restMs));
  undrawn = reply;
}

function draw() {
  const started = performance.now();
  if (!undrawn.ending) views.get(undrawn)?.update({ growing: true, canRedo: false });
  undrawn = null;
  keepUp();
  restMs = REST * (performance.now() - started);
}

/** As a screen reader should say it, without Markdown's marks. */
export const spoken = (reply) => views.get(reply).node.querySelector(":scope > .markdown").innerText;

export function follow() {
  lastTop = scroller.scrollTop;
  following = true;
  keepUp();
}

function keepUp() {
  // A scroll by the user may not have been reported yet.
  noteScroll();
  if (following && views.size) scroller.scrollTop = scroller.scrollHeight;
  lastTop = scroller.scrollTop;
}

function noteScroll() {
  const gap = scroller.scrollHeight - scroller.clientHeight - scroller.scrollTop;
  // When the text gets shorter the position falls too, but it stays at the end.
  if (scroller.scrollTop < lastTop && gap > 1) following = false;
  else if (gap <= 1 || (scroller.scrollTop > lastTop && gap < NEAR_END_PX)) following = true;
  lastTop = scroller.scrollTop;
  byId("to-end").hidden = following || !views.size;
}

scroller.addEventListener("scroll", noteScroll);
const resizes = new ResizeObserver(keepUp);
resizes.observe(list);
resizes.observe(scroller);
byId("to-end").addEventListener("click", () => {
  follow();
  scroller.focus();
});
