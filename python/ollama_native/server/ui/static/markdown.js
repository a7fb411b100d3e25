// Shows Markdown that is still growing. Only its last blocks are read again, and their elements are changed in
// place, so a selection, a scrolled code block and a button's focus all survive the next token.

import { copyButton } from "./clipboard.js";
import { element } from "./dom.js";
import { blocks } from "./markdown-blocks.js";

// A last line of nothing but these could become a rule, a heading, a list or a fence, and would flicker between them.
const UNDECIDED = /^(?:[\s#>*_`~=+|:-]{0,200}|\s*\d{1,3}[.)]?)$/;
// One line may be incomplete, and a table is only known by its second.
const UNSETTLED_LINES = 2;

const madeFrom = new WeakMap();

export class Markdown {
  node = element("div", { class: "markdown", dir: "auto" });
  #settledCharacters = 0;
  #settledBlocks = 0;

  /** `text` must begin with the text of the call before. */
  show(text, { growing = false } = {}) {
    const raw = text.slice(this.#settledCharacters).split("\n");
    if (growing && UNDECIDED.test(raw.at(-1))) raw.pop();
    const found = blocks(raw.map((line) => line.replace(/\r$/, "")));
    const trees = found.map((block) => block.tree);
    patch(this.node, trees, this.#settledBlocks);

    const open = found.findLastIndex((block) => block.start < raw.length - UNSETTLED_LINES);
    if (open > 0) {
      this.#settledBlocks += open;
      this.#settledCharacters += raw.slice(0, found[open].start).join("\n").length + 1;
    }
  }
}

/** Makes the children of `parent`, from the one at `first` on, equal to `trees`. */
function patch(parent, trees, first = 0) {
  let child = parent.childNodes[first];
  for (const tree of trees) {
    const kept = child && madeFrom.get(child) === kindOf(tree) ? child : build(tree);
    if (!child) parent.append(kept);
    else if (kept !== child) child.replaceWith(kept);

    if (typeof tree === "string") setText(kept, tree);
    else if (tree.tag !== "copy") patch(kept, tree.children);
    child = kept.nextSibling;
  }
  while (parent.childNodes.length > first + trees.length) parent.lastChild.remove();
}

const kindOf = (tree) => (typeof tree === "string" ? "text" : JSON.stringify([tree.tag, tree.attributes]));

function build(tree) {
  let made;
  if (typeof tree === "string") made = document.createTextNode("");
  else if (tree.tag !== "copy") made = element(tree.tag, tree.attributes);
  else made = copyButton("Copy code", () => made.closest("figure").querySelector("code").textContent);
  madeFrom.set(made, kindOf(tree));
  return made;
}

function setText(textNode, text) {
  if (!text.startsWith(textNode.data)) textNode.data = text;
  else if (text.length > textNode.length) textNode.appendData(text.slice(textNode.length));
}
