// The two side panels. Each is a column where there is room, and otherwise opens in a modal drawer.

import { byId } from "./dom.js";
import { recall, remember } from "./preferences.js";

const drawer = byId("drawer");

/** Returns a function that brings the panel into view. */
function sidePanel(id, room) {
  const [panel, toggle, wide] = [byId(id), byId(`toggle-${id}`), matchMedia(room)];
  const place = document.createComment(id);
  panel.before(place);

  const arrange = () => {
    if (!drawer.open) place.after(panel);
    panel.hidden = !drawer.contains(panel) && (!wide.matches || recall(id) === "closed");
    toggle.setAttribute("aria-expanded", !panel.hidden);
  };
  const setOpen = (open) => {
    if (wide.matches) {
      remember(id, open ? "" : "closed");
    } else if (open) {
      panel.hidden = false;
      drawer.append(panel);
      drawer.dataset.holds = id;
      drawer.setAttribute("aria-label", panel.getAttribute("aria-label"));
      drawer.showModal();
    }
    arrange();
  };

  toggle.addEventListener("click", () => setOpen(panel.hidden));
  drawer.addEventListener("close", () => drawer.contains(panel) && arrange());
  wide.addEventListener("change", () => (drawer.contains(panel) ? drawer.close() : arrange()));
  arrange();
  return () => panel.hidden && setOpen(true);
}

sidePanel("sidebar", "(min-width: 52rem)");
export const showOptions = sidePanel("panel", "(min-width: 72rem)");

export const closeDrawer = () => drawer.close();

document.addEventListener("click", ({ target }) => {
  // The drawer itself is hit only through its backdrop.
  if (target === drawer || target.closest("[data-closes]")) target.closest("dialog")?.close();
});
