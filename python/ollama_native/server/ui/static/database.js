// Conversations in IndexedDB.
//
// What a release has stored must open in every later one. So fields are only ever added, and any other change is a
// new step at the end of UPGRADES.
//
//   conversations, by id:        {id, revision, updated, title, model, system, think, options}
//   messages, by [id, position]: {role, content, images, thinking, model, ending, error, figures}
//
// Messages are records of their own so that saving a growing reply does not write every image again.

const UPGRADES = [
  (database) => {
    database.createObjectStore("conversations", { keyPath: "id" });
    database.createObjectStore("messages");
  },
];

let connection = null;

const result = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

async function connect() {
  const request = indexedDB.open("ollama-native", UPGRADES.length);
  request.onupgradeneeded = ({ oldVersion }) => {
    for (const upgrade of UPGRADES.slice(oldVersion)) upgrade(request.result, request.transaction);
  };
  const database = await result(request);
  // A later release in another tab cannot upgrade while this one holds on.
  database.onversionchange = database.onclose = () => {
    database.close();
    connection = null;
  };
  return database;
}

/** Resolves once the transaction is committed, since a full disk is reported only then. */
async function transact(mode, work) {
  connection ??= connect();
  const database = await connection.catch((error) => {
    connection = null;
    throw error;
  });
  const transaction = database.transaction(["conversations", "messages"], mode);
  const committed = new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error ?? new Error("the browser cancelled the write"));
  });
  const working = work(transaction.objectStore("conversations"), transaction.objectStore("messages"));
  // Or the half that was written would be committed.
  working.catch(() => transaction.error ?? transaction.abort());
  const [outcome] = await Promise.all([working, committed]);
  return outcome;
}

const from = (id, position) => IDBKeyRange.bound([id, position], [id, Infinity]);

export const heads = () => transact("readonly", async (conversations) => result(conversations.getAll()));

export function read(id) {
  return transact("readonly", async (conversations, messages) => {
    const head = await result(conversations.get(id));
    return head && { head, messages: await result(messages.getAll(from(id, 0))) };
  });
}

/**
 * Resolves to false, having written nothing, if the stored revision is not `replaces`.
 * The first `unchanged` messages are those of that revision.
 */
export function write(head, all, { replaces, unchanged }) {
  return transact("readwrite", async (conversations, messages) => {
    const stored = await result(conversations.get(head.id));
    if (stored && stored.revision !== replaces) return false;
    const first = stored ? unchanged : 0;
    conversations.put(head);
    messages.delete(from(head.id, first));
    all.slice(first).forEach((message, offset) => messages.put(message, [head.id, first + offset]));
    return true;
  });
}

export function erase(id) {
  return transact("readwrite", async (conversations, messages) => {
    conversations.delete(id);
    messages.delete(from(id, 0));
  });
}
