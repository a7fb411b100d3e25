// The open conversation, and what the user can do to it. A reply goes on when another conversation is opened.

import * as composer from "./composer.js";
import { Conversation } from "./conversation.js";
import { byId, element } from "./dom.js";
import * as models from "./models.js";
import { announce, notify, withdraw } from "./notices.js";
import * as options from "./options.js";
import { closeDrawer } from "./panels.js";
import * as shelf from "./shelf.js";
import { showConversations } from "./sidebar.js";
import { Speedometer } from "./speed.js";
import * as transcript from "./transcript.js";
import { shortName } from "./units.js";

// How much of a reply a crash of the browser may lose.
const SAVE_MS = 1000;

let current = new Conversation();
const replies = new WeakMap();

const actions = {
  edit: composer.edit,
  retry() {
    if (!isReady([])) return;
    composer.focus();
    replies.set(current, reply(current));
  },
};

function draw() {
  const { head, messages, busy } = current;
  if (!messages.length) head.model ||= models.preferred();
  models.show(head.model);
  transcript.show(current, actions);
  composer.setBusy(busy);
  byId("welcome").hidden = messages.length > 0;
  byId("export").disabled = !messages.length;
  byId("welcome-empty").hidden = !models.hasNone();
  byId("welcome-ready").hidden = models.hasNone();
  byId("think-option").hidden = !models.capabilities(head.model).canThink;
  document.title = head.title ? `${head.title} · ollama-native` : "ollama-native";
  showConversations(head.id, remove);
}

function show(conversation) {
  current = conversation;
  composer.endEdit();
  options.show(current.head);
  draw();
  transcript.follow();
}

/** The address names the open conversation, so that a reload, a bookmark and the back button all find it. */
function setAddress(how) {
  history[how](null, "", current.messages.length ? `#${current.head.id}` : location.pathname);
}

export async function openAddress() {
  const id = location.hash.slice(1);
  if (id === current.head.id) return;
  const found = id && (await shelf.open(id));
  if (id !== location.hash.slice(1)) return;
  if (id && !found) notify("message", "That conversation is not in this browser.", { calm: true });
  show(found || new Conversation());
}

function isReady(images) {
  const { model } = current.head;
  withdraw("message");
  if (!model) {
    notify("message", "There is no model to answer. Pull one first.");
  } else if (images.length && !models.capabilities(model).canSee) {
    notify("message", `${shortName(model)} cannot read images. Pick a model that can, or remove them.`);
  } else {
    return options.check();
  }
  return false;
}

function send() {
  const { content, images, replacesLast } = composer.draft();
  if (!isReady(images)) return;
  withdraw("pull");
  if (replacesLast) current.takeBack();
  current.add(content, images);
  composer.clear();
  options.show(current.head);
  setAddress("replaceState");
  replies.set(current, reply(current));
}

async function reply(conversation) {
  const speedometer = new Speedometer();
  const saving = setInterval(() => shelf.save(conversation), SAVE_MS);
  const replying = conversation.reply(models.capabilities(conversation.head.model), (growing) => {
    speedometer.count();
    transcript.grow(growing);
  });
  shelf.save(conversation);
  draw();
  transcript.follow();
  announce("Replying");

  const message = await replying;
  clearInterval(saving);
  speedometer.finish(message.figures);
  shelf.save(conversation);
  if (conversation !== current) return;
  draw();
  if (message.ending === "stopped") announce("Stopped");
  else if (conversation.messages.includes(message)) announce(message.error ?? transcript.spoken(message));
  else notify("message", `The retry gave nothing, so the earlier reply stays. ${message.error ?? ""}`);
}

function change(fields) {
  Object.assign(current.head, fields);
  if (current.messages.length) shelf.save(current);
  draw();
}

async function remove(id) {
  const conversation = id === current.head.id ? current : await shelf.open(id);
  if (!conversation) return;
  // Its last save must come before it is removed.
  conversation.stop();
  await replies.get(conversation);
  try {
    await shelf.remove(conversation);
  } catch (error) {
    notify("deleted", `The conversation could not be deleted: ${error.message}`);
    return;
  }
  if (conversation === current) {
    show(new Conversation());
    setAddress("replaceState");
  }
  closeDrawer();
  withdraw("deleted");
  const action = { label: "Undo", run: () => shelf.save(conversation) };
  notify("deleted", `Deleted “${conversation.head.title}”.`, { action, calm: true });
}

/** Takes over what another tab wrote, unless this one has changes of its own, which will then become a copy. */
async function catchUp(id) {
  if (document.hidden) return;
  const before = current;
  const found = id === before.head.id && shelf.isSaved(before) && (await shelf.open(id));
  const isNewer = found && found.head.revision !== before.head.revision;
  if (isNewer && current === before && shelf.isSaved(before) && !composer.draft().replacesLast) {
    current = found;
    options.show(current.head);
  }
  draw();
}

/** As a body that /api/chat accepts. */
function download() {
  const body = JSON.stringify(current.request(models.capabilities(current.head.model)), null, 2);
  const href = URL.createObjectURL(new Blob([body], { type: "application/json" }));
  element("a", { href, download: `${current.head.title || "conversation"}.json` }).click();
  // The browser reads it some time after the click, and does not say when.
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

composer.events.addEventListener("send", send);
composer.events.addEventListener("stop", () => current.stop());
options.events.addEventListener("change", ({ detail }) => change(detail));
models.events.addEventListener("pick", ({ detail }) => change({ model: detail }));
models.events.addEventListener("list", draw);
shelf.events.addEventListener("elsewhere", ({ detail }) => catchUp(detail));
shelf.events.addEventListener("change", () => showConversations(current.head.id, remove));
shelf.events.addEventListener("copy", ({ detail }) => {
  if (detail !== current.head.id) return;
  setAddress("replaceState");
  options.show(current.head);
  draw();
});
addEventListener("hashchange", openAddress);
document.addEventListener("visibilitychange", () => catchUp(current.head.id));

byId("export").addEventListener("click", download);
byId("new-chat").addEventListener("click", () => {
  show(new Conversation());
  if (location.hash) setAddress("pushState");
  closeDrawer();
  composer.focus();
});
for (const starter of byId("starters").children) {
  starter.addEventListener("click", () => {
    composer.write({ ...composer.draft(), content: starter.textContent });
    composer.focus();
    composer.submit();
  });
}
