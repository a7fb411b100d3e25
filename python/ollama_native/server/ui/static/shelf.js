// Keeps conversations safe: from a store that is full or missing, and from another tab that writes the same one.

import { Conversation, newId } from "./conversation.js";
import * as database from "./database.js";
import { notify, withdraw } from "./notices.js";

/**
 * "change" follows a write by this tab, and "elsewhere" one by another. "copy" says that a conversation has taken a
 * new id. The `detail` of each is the id.
 */
export const events = new EventTarget();

const otherTabs = new BroadcastChannel("ollama-native");
// Those of which the page knows more than the store does, each with the number of its latest save.
const unsaved = new Map();
const failed = new Set();
// For each conversation, the messages of its stored revision, less a reply that was still growing.
const stored = new WeakMap();
let saves = 0;
let queue = Promise.resolve();

const tell = (type, id) => events.dispatchEvent(new CustomEvent(type, { detail: id }));

function inTurn(work) {
  const done = queue.then(work);
  queue = done.catch(() => {});
  return done;
}

export const isSaved = (conversation) => !unsaved.has(conversation);

/** Newest first. */
export async function list() {
  const heads = new Map((await database.heads().catch(unreadable))?.map((head) => [head.id, head]));
  for (const each of unsaved.keys()) heads.set(each.head.id, { ...each.head, failed: failed.has(each) });
  return [...heads.values()].sort((one, other) => other.updated - one.updated);
}

/** Resolves to nothing if there is no such conversation. */
export async function open(id) {
  const held = [...unsaved.keys()].find((conversation) => conversation.head.id === id);
  if (held) return held;
  const found = await database.read(id).catch(unreadable);
  if (!found) return null;
  const conversation = new Conversation(found.head, found.messages);
  stored.set(conversation, [...found.messages]);
  return conversation;
}

/** Never fails. What cannot be stored stays in the page, and the user is told. */
export function save(conversation) {
  const number = ++saves;
  unsaved.set(conversation, number);
  return inTurn(async () => {
    if (unsaved.get(conversation) !== number) return;
    try {
      await writeOrCopy(conversation);
      if (unsaved.get(conversation) === number && !conversation.busy) unsaved.delete(conversation);
      if (failed.delete(conversation) && !failed.size) withdraw("store");
      otherTabs.postMessage(conversation.head.id);
    } catch (error) {
      failed.add(conversation);
      notify("store", `This conversation is not saved, and will be gone when the tab closes. ${advice(error)}`);
    }
    tell("change", conversation.head.id);
  });
}

export function remove(conversation) {
  unsaved.delete(conversation);
  failed.delete(conversation);
  return inTurn(async () => {
    // One that was never stored must go even when there is no store.
    if (conversation.head.revision) await database.erase(conversation.head.id);
    otherTabs.postMessage(conversation.head.id);
    tell("change", conversation.head.id);
    for (const waiting of failed) save(waiting);
  });
}

async function writeOrCopy(conversation) {
  if (await write(conversation)) return;
  Object.assign(conversation.head, { id: newId(), title: `${conversation.head.title} (copy)` });
  notify("copy", "Another tab changed this conversation too, so this tab's version is kept as a copy.", { calm: true });
  tell("copy", conversation.head.id);
  await write(conversation);
}

async function write(conversation) {
  const { head } = conversation;
  const messages = [...conversation.messages];
  const before = stored.get(conversation) ?? [];
  const after = conversation.busy ? messages.slice(0, -1) : messages;
  const changed = messages.findIndex((message, position) => message !== before[position]);
  const revision = newId();
  const base = { replaces: head.revision, unchanged: changed < 0 ? messages.length : changed };
  if (!(await database.write({ ...head, revision }, messages, base))) return false;
  head.revision = revision;
  stored.set(conversation, after);
  return true;
}

function unreadable(error) {
  if (!failed.size) notify("store", `Conversations cannot be kept here. ${advice(error)}`);
}

function advice(error) {
  const causes = {
    QuotaExceededError: "The browser's storage is full: delete other conversations",
    VersionError: "A later release has upgraded the browser's storage: reload with that release",
  };
  const cause = causes[error.name] ?? `The browser's storage failed (${error.message}): allow it for this site`;
  return `${cause}, or export from the options.`;
}

otherTabs.onmessage = ({ data }) => tell("elsewhere", data);

addEventListener("beforeunload", (event) => {
  if (unsaved.size) event.preventDefault();
});
