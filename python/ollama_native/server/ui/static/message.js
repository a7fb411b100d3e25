// How one message looks.

import { copyButton } from "./clipboard.js";
import { element, iconButton } from "./dom.js";
import { Markdown } from "./markdown.js";
import { problem } from "./notices.js";
import { counted, rounded, shortName, tokensPerSecond } from "./units.js";

const ENDINGS = {
  stopped: "Stopped",
  length: "Reached the longest reply allowed",
  repetition: "Stopped for repeating itself",
};

export class UserView {
  #edit;

  constructor(message, actions) {
    const pictures = (message.images ?? []).map((src, index) => element("img", { src, alt: `Image ${index + 1}` }));
    const copy = copyButton("Copy message", () => message.content);
    this.#edit = iconButton("edit", "Edit", () => actions.edit(message));
    this.node = element(
      "article",
      { class: "user" },
      element("h2", { class: "unseen" }, "You"),
      pictures.length && element("div", { class: "pictures" }, ...pictures),
      message.content && element("p", { class: "bubble", dir: "auto" }, message.content),
      element("footer", {}, message.content && copy, this.#edit),
    );
  }

  update({ canRedo }) {
    this.#edit.hidden = !canRedo;
  }
}

export class ReplyView {
  #message;
  #content = new Markdown();
  #thinking = new Markdown();
  #summary = element("summary");
  #thoughts = element("details", { class: "thinking" }, this.#summary, this.#thinking.node);
  #waiting = element("p", { class: "waiting" }, element("span", { class: "unseen" }, "Waiting for the model"));
  #wasThinking = false;
  #footer = null;
  #retry;

  constructor(message, actions) {
    this.#message = message;
    this.#retry = iconButton("retry", "Retry", actions.retry);
    const name = element("h2", { title: message.model }, shortName(message.model));
    this.node = element("article", { class: "reply" }, name, this.#thoughts, this.#content.node, this.#waiting);
  }

  update({ canRedo, growing }) {
    this.#retry.hidden = !canRedo;
    if (this.#footer) return;
    const { content, thinking = "" } = this.#message;
    const isThinking = growing && Boolean(thinking) && !content;
    // Only as it begins and ends, so that the user's own click holds in between.
    if (isThinking !== this.#wasThinking) this.#thoughts.open = this.#wasThinking = isThinking;
    this.#thoughts.hidden = !thinking;
    const summary = isThinking ? "Thinking…" : "Thoughts";
    if (this.#summary.textContent !== summary) this.#summary.textContent = summary;
    this.#thinking.show(thinking, { growing: isThinking });
    this.#content.show(content, { growing });
    this.#waiting.hidden = !growing || Boolean(content || thinking);
    this.node.setAttribute("aria-busy", growing);
    if (!growing) this.#finish();
  }

  #finish() {
    const { content, error, figures = {} } = this.#message;
    const cut = figures.prompt_truncated_count;
    const warnings = [
      ...(cut ? [`${counted(cut, "token")} did not fit and were cut. Raise the context length to keep them.`] : []),
      ...(figures.warnings ?? []),
    ];
    const copy = content && copyButton("Copy reply", () => content);
    if (error) this.#retry.append("Retry");
    this.#footer = element("footer", {}, copy, this.#retry, element("span", {}, caption(this.#message)));
    this.node.append(
      ...warnings.map((text) => element("p", { class: "notice calm" }, text)),
      error ? problem(error) : "",
      this.#footer,
    );
  }
}

function caption({ ending, figures = {} }) {
  const speed = tokensPerSecond(figures);
  const parts = [
    ending ? ENDINGS[ending] : "Unfinished",
    figures.eval_count && counted(figures.eval_count, "token"),
    speed && `${rounded(speed)} tokens/s`,
  ];
  return parts.filter(Boolean).join(" · ");
}
