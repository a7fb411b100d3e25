// Starts the page.

import { openAddress } from "./chat.js";
import * as composer from "./composer.js";
import { byId, isTouch, setIcon } from "./dom.js";
import { watchMemory } from "./memory.js";
import * as models from "./models.js";
import { recall, remember } from "./preferences.js";
import "./pull.js";

for (const button of document.querySelectorAll("[data-icon]")) setIcon(button, button.dataset.icon);

const theme = byId("theme");
document.documentElement.dataset.theme = theme.value = recall("theme");
theme.addEventListener("change", () => {
  document.documentElement.dataset.theme = theme.value;
  remember("theme", theme.value);
});

byId("skip").addEventListener("click", () => byId("prompt").focus());
if (!isTouch()) composer.focus();

openAddress();
models.refresh().then(watchMemory);
