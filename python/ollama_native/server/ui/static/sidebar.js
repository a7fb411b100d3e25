// The list of conversations.

import { byId, element, iconButton } from "./dom.js";
import * as shelf from "./shelf.js";

const list = byId("conversations");
let drawn = "";
let latest = 0;

export async function showConversations(currentId, onDelete) {
  const number = ++latest;
  const heads = await shelf.list();
  // A growing reply is saved every second, which must not take the list from under a pointer.
  const state = JSON.stringify([currentId, heads.map(({ id, title, failed }) => [id, title, Boolean(failed)])]);
  if (number !== latest || state === drawn) return;
  drawn = state;

  const focused = list.contains(document.activeElement) && document.activeElement.closest("li").dataset.id;
  list.replaceChildren(...heads.map((head) => row(head, head.id === currentId, onDelete)));
  byId("no-conversations").hidden = heads.length > 0;
  if (focused) ([...list.children].find((item) => item.dataset.id === focused)?.firstChild ?? byId("new-chat")).focus();
}

function row({ id, title, failed }, isCurrent, onDelete) {
  const name = title || "Untitled";
  const link = element(
    "a",
    { href: `#${id}`, title: name, dir: "auto", "data-closes": "", ...(isCurrent && { "aria-current": "page" }) },
    failed && element("span", { class: "unsaved" }, "Not saved "),
    name,
  );
  return element(
    "li",
    { "data-id": id },
    link,
    iconButton("trash", `Delete ${name}`, () => onDelete(id)),
  );
}
