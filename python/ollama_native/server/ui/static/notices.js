// Tells the user what happened away from where they are looking.

import { byId, element, iconButton } from "./dom.js";

const shown = new Map();

/** A notice stays until it is dismissed or another takes its `topic`. `action` has a `label`, and a function to `run`. */
export function notify(topic, text, { action, calm = false } = {}) {
  if (shown.get(topic)?.firstChild.textContent === text) return;
  withdraw(topic);
  const close = () => {
    withdraw(topic);
    byId("scroller").focus();
  };
  const act = () => {
    close();
    action.run();
  };
  const notice = element(
    "div",
    { class: calm ? "notice calm" : "notice", role: "alert" },
    element("span", {}, text),
    action && element("button", { click: act }, action.label),
    iconButton("close", "Dismiss", close),
  );
  shown.set(topic, notice);
  byId("notices").append(notice);
}

export function withdraw(topic) {
  shown.get(topic)?.remove();
  shown.delete(topic);
}

export const problem = (text) => element("p", { class: "notice" }, text);

/** For screen readers only. */
export function announce(text) {
  byId("announcer").replaceChildren(element("p", {}, text));
}
