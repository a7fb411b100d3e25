// Markdown's blocks, as trees of plain data. It is GitHub's dialect without HTML, reference links and indented code.

import { inline, node } from "./markdown-inline.js";

const FENCE = /^( *)(`{3,}(?!.*`)|~{3,}) *(\S*)/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const UNDERLINE = /^ {0,3}(={3,}|-{3,}) *$/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ *> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)])(?: {1,4}|$)/;
const TASK = /^\[([ xX])\] /;
const DEEPEST = 12;

const isBlank = (line) => !line.trim();
const indentOf = (line) => line.search(/[^ ]|$/);

/** Each block comes with the number of the line that it starts on. */
export function blocks(lines, depth = 0) {
  const readers = depth < DEEPEST ? [code, heading, rule, quote, list, table, paragraph] : [paragraph];
  const found = [];
  for (let start = 0; start < lines.length;) {
    if (isBlank(lines[start])) {
      start++;
      continue;
    }
    let read;
    readers.find((reader) => (read = reader(lines, start, depth)));
    found.push({ start, tree: read.tree });
    start = read.end;
  }
  return found;
}

const inner = (lines, depth) => blocks(lines, depth + 1).map((block) => block.tree);

/** The first line from `start` on that fails `test`. */
function endOf(lines, start, test) {
  let end = start;
  while (end < lines.length && test(lines[end], end)) end++;
  return end;
}

function startsBlock(lines, at) {
  return [FENCE, HEADING, RULE, QUOTE, ITEM].some((pattern) => pattern.test(lines[at])) || alignments(lines, at);
}

function code(lines, start) {
  const [, indent, fence, language] = FENCE.exec(lines[start]) ?? [];
  if (!fence) return null;
  const closing = new RegExp(`^ {0,${indent.length + 3}}${fence[0]}{${fence.length},} *$`);
  const end = endOf(lines, start + 1, (line) => !closing.test(line));
  const text = lines.slice(start + 1, end).map((line) => line.slice(Math.min(indent.length, indentOf(line))));
  const caption = node("figcaption", [node("span", [language || "text"]), node("copy")]);
  const body = node("pre", [node("code", [text.join("\n")])], { tabindex: 0 });
  return { tree: node("figure", [caption, body], { dir: "ltr" }), end: end + 1 };
}

// The page has the first level and each message the second. Models begin with either of their top two.
const titled = (level, text) => node(`h${Math.min(6, Math.max(3, level + 1))}`, inline(text));

function heading(lines, start) {
  const [, marks, text] = HEADING.exec(lines[start]) ?? [];
  return marks && { tree: titled(marks.length, text.trim().replace(/ #+$/, "")), end: start + 1 };
}

function rule(lines, start) {
  return RULE.test(lines[start]) && { tree: node("hr"), end: start + 1 };
}

function quote(lines, start, depth) {
  const end = endOf(lines, start, (line) => QUOTE.test(line));
  const quoted = lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
  return end > start && { tree: node("blockquote", inner(quoted, depth)), end };
}

function list(lines, start, depth) {
  const first = ITEM.exec(lines[start]);
  if (!first) return null;
  const isSibling = (line = "") => ITEM.test(line) && !RULE.test(line) && !ITEM.exec(line)[2] === !first[2];
  const items = [];
  let end = start;
  while (isSibling(lines[end])) {
    const read = item(lines, end, depth);
    items.push(read.tree);
    end = read.end;
  }
  return { tree: first[2] ? node("ol", items, { start: Number(first[2]) }) : node("ul", items), end };
}

function item(lines, start, depth) {
  const [marker, indent] = ITEM.exec(lines[start]);
  const own = [lines[start].slice(marker.length).replace(TASK, (_, mark) => (mark === " " ? "☐ " : "☑ "))];
  const end = endOf(lines, start + 1, (line, at) => {
    const spaced = line.replace(/^\t/, "    ");
    // Models indent by two, whatever the width of the marker.
    const isIndented = indentOf(spaced) >= indent.length + 2;
    if (!isBlank(line) && !isIndented && (isBlank(lines[at - 1]) || startsBlock(lines, at))) return false;
    own.push(spaced.slice(Math.min(marker.length, indentOf(spaced))));
    return true;
  });
  return { tree: node("li", inner(own, depth)), end };
}

function cells(line) {
  const row = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return row.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

/** Of the columns of a table whose header is that line, or null. */
function alignments(lines, at) {
  if (!lines[at].includes("|") || !lines[at + 1]?.includes("|")) return null;
  const marks = cells(lines[at + 1]);
  if (marks.length !== cells(lines[at]).length || !marks.every((mark) => /^:?-+:?$/.test(mark))) return null;
  return marks.map((mark) => (!mark.endsWith(":") ? "start" : mark.startsWith(":") ? "center" : "end"));
}

function table(lines, start) {
  const aligned = alignments(lines, start);
  if (!aligned) return null;
  const end = endOf(lines, start + 2, (line) => line.includes("|"));
  // Cells beyond the header's are kept, where GitHub would drop their text.
  const cell = (tag) => (text, column) => node(tag, inline(text), { class: aligned[column] ?? "start" });
  const row = (tag) => (line) => node("tr", cells(line).map(cell(tag)));
  const parts = [node("thead", [row("th")(lines[start])]), node("tbody", lines.slice(start + 2, end).map(row("td")))];
  return { tree: node("div", [node("table", parts)], { class: "table", tabindex: 0 }), end };
}

function paragraph(lines, start) {
  const end = endOf(lines, start + 1, (line, at) => !isBlank(line) && !UNDERLINE.test(line) && !startsBlock(lines, at));
  const text = lines
    .slice(start, end)
    .map((line) => line.trim())
    .join("\n");
  const underline = UNDERLINE.exec(lines[end] ?? "");
  if (underline) return { tree: titled(underline[1][0] === "=" ? 1 : 2, text), end: end + 1 };
  return { tree: node("p", inline(text)), end };
}
