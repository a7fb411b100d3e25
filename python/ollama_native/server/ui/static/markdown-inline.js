// Markdown within a line, as a tree of plain data. A node is a string or {tag, attributes, children}.
// It reads the text once, so that no reply can make it slow.

const TOKEN = new RegExp(
  [
    // Escaped brackets keep their backslash, since models mean LaTeX by them.
    /(?<literal>\\[()[\]])/,
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<ticks>`+)/,
    /(?<newline>\\?\n|<br ?\/?>)/,
    /<(?<bracketed>(?:https?:\/\/|mailto:)[^\s<>]+)>/,
    /\b(?<bare>https?:\/\/(?:[^\s<>()[\]`"]|\([^\s<>()]*\)){0,2000}(?:[\w/=#&%+-]|\([^\s<>()]*\)))/,
    /&(?<entity>amp|lt|gt|quot|nbsp);/,
    /(?<opening>!?\[)/,
    /(?<closing>\])/,
    /(?<run>\*+|_+|~+)/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);
const DESTINATION = /\( ?<?((?:[^\s()<>]|\([^\s()]{0,200}\)){0,2000})>?(?: +"[^"\n]{0,200}")? ?\)/y;
const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: '"', nbsp: "\u00a0" };
const PROTOCOLS = ["http:", "https:", "mailto:"];
// This bounds the search for a mark, and how deep the tree can nest.
const MOST_OPEN = 16;

export const node = (tag, children = [], attributes = {}) => ({ tag, attributes, children });

export function inline(text) {
  return new Reader(text).read();
}

class Reader {
  #text;
  #at = 0;
  #nodes = [];
  // Marks that may yet be closed. Each stands in #nodes as text, which it stays if it never is.
  #open = [];

  constructor(text) {
    this.#text = text;
  }

  read() {
    for (;;) {
      TOKEN.lastIndex = this.#at;
      const token = TOKEN.exec(this.#text);
      this.#nodes.push(this.#text.slice(this.#at, token?.index));
      if (!token) return joined(this.#nodes);
      this.#at = token.index + token[0].length;
      this.#take(token.groups);
    }
  }

  #take({ literal, escaped, ticks, newline, bracketed, bare, entity, opening, closing, run }) {
    const address = bracketed ?? bare;
    if (ticks) this.#code(ticks);
    else if (newline) this.#nodes.push(node("br"));
    else if (address) this.#nodes.push(link(address, [address]) ?? address);
    else if (opening) this.#mark("[", opening);
    else if (closing) this.#closeLink();
    else if (run) this.#emphasis(run);
    else this.#nodes.push(literal ?? escaped ?? ENTITIES[entity]);
  }

  #code(ticks) {
    const runs = /`+/g;
    runs.lastIndex = this.#at;
    let end;
    do end = runs.exec(this.#text);
    while (end && end[0] !== ticks);
    if (!end) {
      this.#nodes.push(ticks);
      return;
    }
    const code = this.#text.slice(this.#at, end.index).replaceAll("\n", " ");
    this.#nodes.push(node("code", [code.replace(/^ (.+) $/, "$1")]));
    this.#at = runs.lastIndex;
  }

  #mark(kind, text) {
    if (this.#open.length === MOST_OPEN) this.#open.shift();
    this.#open.push({ kind, index: this.#nodes.length });
    this.#nodes.push(text);
  }

  #closeLink() {
    const place = this.#open.findLastIndex((mark) => mark.kind === "[");
    const [mark] = place < 0 ? [] : this.#open.splice(place, 1);
    DESTINATION.lastIndex = this.#at;
    const destination = mark && DESTINATION.exec(this.#text);
    const anchor = destination && link(destination[1], []);
    if (!anchor) {
      this.#nodes.push("]");
      return;
    }
    const [opening, ...label] = this.#nodes.splice(mark.index);
    // An image becomes a link: fetching it would tell a stranger's server what the reply put in its address.
    const words = joined([opening === "![" ? "Image: " : "", ...withoutLinks(label)]);
    this.#nodes.push({ ...anchor, children: words.length ? words : [destination[1]] });
    this.#open.length = place;
    this.#at += destination[0].length;
  }

  #emphasis(run) {
    const kind = run[0];
    const { opens, closes } = sides(kind, this.#text[this.#at - run.length - 1], this.#text[this.#at]);
    if (kind === "~" ? run.length !== 2 : run.length > 3) {
      this.#nodes.push(run);
      return;
    }
    let left = run.length;
    while (closes && left) {
      // In *a**b**c*, the first pair opens, though it could close the single mark.
      const fits = (mark) => mark.kind === kind && !(opens && this.#nodes[mark.index].length + run.length === 3);
      const place = this.#open.findLastIndex(fits);
      if (place < 0) break;
      left -= this.#wrap(place, left);
    }
    if (left && opens) this.#mark(kind, kind.repeat(left));
    else this.#nodes.push(kind.repeat(left));
  }

  /** Closes an open mark with up to `most` characters, and returns how many that took. */
  #wrap(place, most) {
    const { kind, index } = this.#open[place];
    const used = Math.min(2, most, this.#nodes[index].length);
    const children = joined(this.#nodes.splice(index + 1));
    this.#nodes[index] = this.#nodes[index].slice(used);
    this.#open.length = this.#nodes[index] ? place + 1 : place;
    this.#nodes.push(node(kind === "~" ? "del" : used === 2 ? "strong" : "em", children));
    return used;
  }
}

function sides(kind, before = " ", after = " ") {
  const isWord = (character) => /[\p{L}\p{N}]/u.test(character);
  // Neither snake_case nor 2*3*4 is emphasis.
  const isInside = kind === "_" ? isWord(before) && isWord(after) : /\d/.test(before) && /\d/.test(after);
  const hugs = (inner, outer) => !isInside && /\S/.test(inner) && !(/[!-/:-@[-`{-~]/.test(inner) && /\w/.test(outer));
  return { opens: hugs(after, before), closes: hugs(before, after) };
}

/** Null unless the address is whole and of a harmless kind. */
function link(address, children) {
  let url;
  try {
    url = new URL(address);
  } catch {
    return null;
  }
  if (!PROTOCOLS.includes(url.protocol)) return null;
  return node("a", children, { href: url.href, title: url.href, target: "_blank", rel: "noopener noreferrer" });
}

function withoutLinks(nodes) {
  return nodes.flatMap((each) => {
    if (typeof each === "string") return each;
    const children = withoutLinks(each.children);
    return each.tag === "a" ? children : { ...each, children };
  });
}

function joined(nodes) {
  const result = [];
  for (const each of nodes.filter(Boolean)) {
    if (typeof each === "string" && typeof result.at(-1) === "string") result[result.length - 1] += each;
    else result.push(each);
  }
  return result;
}
