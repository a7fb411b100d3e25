// One conversation, and the request that continues it.

import { stream } from "./api.js";

const TITLE_CHARACTERS = 60;

/** Not `crypto.randomUUID`, which plain HTTP lacks. */
export function newId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(10)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

export class Conversation {
  #replying = null;

  constructor(head = {}, messages = []) {
    /** The record that is stored. An empty `title` or `system`, and a null `think`, mean the default. */
    this.head = { id: newId(), updated: 0, title: "", model: "", system: "", think: null, options: {}, ...head };
    /** A reply has no `ending` until it is over. After that, no message is changed in place. */
    this.messages = messages;
  }

  get busy() {
    return this.#replying !== null;
  }

  /** The body for /api/chat. */
  request({ canThink }) {
    const { model, system, think, options } = this.head;
    const said = this.messages
      .filter((message) => message.role === "user" || message.content)
      .map(({ role, content, thinking, images }) => ({
        role,
        content,
        ...(thinking && { thinking }),
        ...(images?.length && { images: images.map((url) => url.slice(url.indexOf(",") + 1)) }),
      }));
    const messages = system ? [{ role: "system", content: system }, ...said] : said;
    return { model, messages, options, ...(canThink && think !== null && { think }) };
  }

  /** Drops the user's last message and whatever followed it. */
  takeBack() {
    this.messages.length = this.#lastTurn();
  }

  add(content, images) {
    this.messages.push({ role: "user", content, images });
    this.head.title ||= [...content.replace(/\s+/g, " ").trim()].slice(0, TITLE_CHARACTERS).join("") || "An image";
  }

  /**
   * Answers the user's last message, and resolves to the reply. `onChunk` gets it as it grows.
   * It takes the place of an earlier answer, unless it ends with nothing to show.
   */
  async reply(capabilities, onChunk) {
    const [earlier] = this.messages.splice(this.#lastTurn() + 1);
    const body = this.request(capabilities);
    const reply = { role: "assistant", content: "", thinking: "", model: this.head.model };
    this.messages.push(reply);
    this.head.updated = Date.now();
    this.#replying = new AbortController();
    const { signal } = this.#replying;
    try {
      let last;
      for await (last of stream("chat", body, signal, (line) => line.done)) {
        reply.content += last.message.content;
        reply.thinking += last.message.thinking ?? "";
        onChunk(reply);
      }
      const { message, model, created_at, done, done_reason, ...figures } = last;
      Object.assign(reply, { ending: done_reason, figures });
    } catch (error) {
      Object.assign(reply, signal.aborted ? { ending: "stopped" } : { ending: "error", error: error.message });
    }
    if (earlier?.content && !reply.content && !reply.thinking) this.messages.splice(-1, 1, earlier);
    this.#replying = null;
    return reply;
  }

  stop() {
    this.#replying?.abort();
  }

  #lastTurn() {
    return this.messages.findLastIndex((message) => message.role === "user");
  }
}
