// The server's key: asking for it, keeping it and forgetting it.

import { byId } from "./dom.js";
import { problem } from "./notices.js";
import { recall, remember } from "./preferences.js";

// By path, since a proxy may put several servers on one origin, and none must be sent another's key.
const NAME = `key:${new URL("..", location.href).pathname}`;
const dialog = byId("key");
const field = byId("key-value");
const forget = byId("forget-key");
let asking = null;

export const currentKey = () => recall(NAME);

/** Resolves to whether a key was given. Requests that are refused together share one question. */
export function askForKey() {
  asking ??= new Promise((resolve) => {
    byId("key-problem").replaceChildren(currentKey() ? problem("The server did not accept that key.") : "");
    keep("");
    dialog.addEventListener(
      "close",
      () => {
        asking = null;
        field.value = "";
        resolve(Boolean(currentKey()));
      },
      { once: true },
    );
    dialog.showModal();
  });
  return asking;
}

function keep(key) {
  remember(NAME, key, { lasting: byId("key-remember").checked });
  forget.hidden = !key;
}

byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  const key = field.value.trim();
  if (/^[!-~]+$/.test(key)) {
    keep(key);
    dialog.close();
  } else {
    byId("key-problem").replaceChildren(problem("A key has only ASCII letters, digits and punctuation, and no space."));
  }
});

forget.hidden = !currentKey();
forget.addEventListener("click", () => {
  keep("");
  location.reload();
});
