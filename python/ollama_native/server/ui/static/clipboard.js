// Copying, also on plain HTTP from another machine, where browsers withhold the Clipboard API.

import { element, iconButton, setIcon } from "./dom.js";
import { announce, notify } from "./notices.js";

const CONFIRMATION_MS = 1500;

/** `text` is a function, since what is to be copied may still be growing. */
export function copyButton(label, text) {
  const button = iconButton("copy", label, async () => {
    if (!(await copy(text()))) {
      notify("clipboard", "The browser did not allow copying. Select the text and copy it yourself.");
      return;
    }
    announce("Copied");
    setIcon(button, "check");
    setTimeout(() => setIcon(button, "copy"), CONFIRMATION_MS);
  });
  return button;
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return copyBySelecting(text);
  }
}

function copyBySelecting(text) {
  const focused = document.activeElement;
  const box = element("textarea", { class: "unseen", readonly: "" }, text);
  document.body.append(box);
  box.select();
  const copied = document.execCommand("copy");
  box.remove();
  focused?.focus({ preventScroll: true });
  return copied;
}
