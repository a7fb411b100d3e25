// The box in which a message is written, with its images.

import { byId, element, iconButton, isTouch, setIcon } from "./dom.js";
import { readImage } from "./images.js";
import { announce, notify, withdraw } from "./notices.js";
import { recall, remember } from "./preferences.js";

/** "send" and "stop". */
export const events = new EventTarget();

const form = byId("composer");
const box = byId("prompt");
const button = byId("send");
let images = [];
let reading = Promise.resolve();
let busy = false;
// While an earlier message is edited, what had been in the box.
let setAside = null;

export const draft = () => ({ content: box.value, images, replacesLast: setAside !== null });

export function write({ content, images: attached = [] }) {
  box.value = content;
  setImages(attached);
  fit();
}

export function edit(message) {
  setAside ??= draft();
  byId("editing").hidden = false;
  write(message);
  box.focus();
}

export function endEdit() {
  if (setAside) write(setAside);
  setAside = null;
  byId("editing").hidden = true;
}

export function clear() {
  write({ content: "" });
  endEdit();
}

export function focus() {
  (isTouch() ? byId("scroller") : box).focus({ preventScroll: true });
}

/** One button does both jobs, so that it keeps the focus. */
export function setBusy(value) {
  busy = value;
  setIcon(button, busy ? "stop" : "up", busy ? "Stop" : "Send");
}

export async function submit() {
  await reading;
  if (!busy && (box.value.trim() || images.length)) events.dispatchEvent(new Event("send"));
}

function fit() {
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight}px`;
}

function setImages(urls) {
  images = urls;
  const thumbnail = (src, index) => {
    const remove = () => {
      setImages(images.filter((_, other) => other !== index));
      focus();
    };
    const picture = element("img", { src, alt: `Image ${index + 1}` });
    return element("li", {}, picture, iconButton("close", `Remove image ${index + 1}`, remove));
  };
  byId("attachments").replaceChildren(...images.map(thumbnail));
}

function attach(files) {
  withdraw("image");
  for (const file of files) {
    reading = reading.then(async () => {
      try {
        const url = await readImage(file);
        setImages([...images, url]);
        announce(`Attached ${file.name}`);
      } catch {
        notify("image", `${file.name} is not an image that this browser can read. Try a PNG or a JPEG.`);
      }
    });
  }
}

const stop = () => events.dispatchEvent(new Event("stop"));

form.addEventListener("submit", (event) => event.preventDefault());
button.addEventListener("click", (event) => {
  // The second half of a double click on Send is not a wish to stop.
  if (!busy) submit();
  else if (event.detail < 2) stop();
});

write({ content: recall("draft") });
addEventListener("pagehide", () => remember("draft", box.value, { lasting: false }));

box.addEventListener("input", fit);
addEventListener("resize", fit);
box.addEventListener("keydown", (event) => {
  // Safari ends a composition before its Enter arrives, and marks that key only by this code.
  const isComposing = event.isComposing || event.keyCode === 229;
  if (event.key !== "Enter" || event.shiftKey || isComposing || (isTouch() && !event.ctrlKey && !event.metaKey)) return;
  event.preventDefault();
  submit();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "Escape" || event.isComposing || document.querySelector("dialog[open]")) return;
  if (busy) stop();
  else endEdit();
});
byId("cancel-edit").addEventListener("click", () => {
  endEdit();
  focus();
});

byId("attach").addEventListener("click", () => byId("files").click());
byId("files").addEventListener("change", ({ target }) => {
  attach([...target.files]);
  target.value = "";
});
box.addEventListener("paste", (event) => {
  // Office programs put a picture of the copied text beside it.
  const { files, types } = event.clipboardData;
  if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
  event.preventDefault();
  attach([...files]);
});
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    form.classList.toggle("receiving", type === "dragover");
    if (type === "drop") attach([...event.dataTransfer.files]);
  });
}
