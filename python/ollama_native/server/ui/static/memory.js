// Plots the memory of the server's loaded models, and lists them. It asks only while it can be seen.

import { get } from "./api.js";
import { byId, element } from "./dom.js";
import { Plot } from "./plot.js";
import { bytes, shortName } from "./units.js";

const POLL_MS = 1000;
const SPAN_MS = 120_000;

const panel = byId("panel");
const plot = new Plot(byId("memory"), bytes);
let points = [];
let listed = "";

async function measure() {
  try {
    const { models } = await get("ps", { quiet: true });
    const [now, value] = [performance.now(), models.reduce((sum, model) => sum + model.size, 0)];
    points = [...points.filter(([time]) => now - time < SPAN_MS), [now, value]];
    plot.show(points, { value, note: models.length ? "" : "No model is loaded" });
    showLoaded(models);
  } catch (error) {
    plot.show(points, { value: null, note: error.message });
    showLoaded([]);
  }
}

function showLoaded(models) {
  const rows = models.map(({ name, size, size_vram }) => {
    const place = size_vram ? `${Math.round((100 * size_vram) / size)}% GPU` : "CPU";
    return [name, `${bytes(size)} · ${place}`];
  });
  if (listed === JSON.stringify(rows)) return;
  listed = JSON.stringify(rows);
  const row = ([name, use]) =>
    element("li", {}, element("span", { title: name }, shortName(name)), element("span", {}, use));
  byId("loaded").replaceChildren(...rows.map(row));
}

export async function watchMemory() {
  if (!document.hidden && !panel.hidden) await measure();
  setTimeout(watchMemory, POLL_MS);
}
