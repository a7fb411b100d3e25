// Builds elements. A string always becomes a text node, so nothing here can turn text into markup.

const ICONS = {
  check: "m5 12.5 4.5 4.5L19 7.5",
  close: "M6 6l12 12M18 6 6 18",
  copy: "M10 9h9a1 1 0 0 1 1 1v9a1 1 0 0 1-1 1h-9a1 1 0 0 1-1-1v-9a1 1 0 0 1 1-1zM5 15a1 1 0 0 1-1-1V5a1 1 0 0 1 1-1h9a1 1 0 0 1 1 1",
  down: "M12 5v14M6 13l6 6 6-6",
  download: "M12 4v11M7 10.5l5 5 5-5M5 20h14",
  edit: "M4 20l1-4.5L16.5 4 20 7.5 8.5 19zM14 6.5l3.5 3.5",
  image:
    "M6 4h12a2 2 0 0 1 2 2v12a2 2 0 0 1-2 2H6a2 2 0 0 1-2-2V6a2 2 0 0 1 2-2zM4 17l5-5 8 8M14 16l2-2 4 4M15.5 8.5h.01",
  left: "M5 5h14a2 2 0 0 1 2 2v10a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2V7a2 2 0 0 1 2-2zM9.5 5v14",
  plus: "M12 5v14M5 12h14",
  retry: "M19.5 13a7.5 7.5 0 1 1-1.7-5.8L20 9.5M20 4.5v5h-5",
  sliders: "M4 8h9M17 8h3M4 16h3M11 16h9M13 8a2 2 0 1 0 4 0 2 2 0 1 0-4 0M7 16a2 2 0 1 0 4 0 2 2 0 1 0-4 0",
  stop: "M7.5 7.5h9v9h-9z",
  trash: "M5 7h14M10 4h4M7 7l.8 13h8.4L17 7",
  up: "M12 19V5M6 11l6-6 6 6",
};

export const byId = (id) => document.getElementById(id);

/** An attribute whose value is a function is a listener. Empty children are left out. */
export function element(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function shape(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children.filter(Boolean));
  return node;
}

/** Gives a button its icon, and a label for screen readers and pointers if it has no text of its own. */
export function setIcon(button, name, label = button.getAttribute("aria-label")) {
  // The same drawing stays, since a click is lost if what was pressed leaves before the release.
  if (!button.querySelector("svg")) {
    button.prepend(shape("svg", { viewBox: "0 0 24 24", class: "icon", "aria-hidden": true }, shape("path")));
  }
  button.querySelector("path").setAttribute("d", ICONS[name]);
  button.dataset.icon = name;
  if (label) {
    button.setAttribute("aria-label", label);
    button.title = label;
  }
  return button;
}

export function iconButton(name, label, click) {
  return setIcon(element("button", { type: "button", class: "plain", click }), name, label);
}

/** On a touch screen, focus in a text box brings up a keyboard that covers half the page. */
export const isTouch = () => matchMedia("(pointer: coarse)").matches;
