// A small line plot whose scale starts at zero.

import { element, shape } from "./dom.js";

const SIZE = 100;

export class Plot {
  #area = shape("path", { class: "area" });
  #line = shape("path", { class: "line" });
  #top = element("span", { class: "top", "aria-hidden": true });
  #note = element("p", { class: "hint" });
  #drawing;
  #value;
  #format;

  /** `format` words a value with its unit. */
  constructor(figure, format) {
    const grid = shape("path", { class: "grid", d: `M0 0H${SIZE}M0 ${SIZE / 2}H${SIZE}M0 ${SIZE}H${SIZE}` });
    const frame = { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", role: "img" };
    this.#drawing = shape("svg", frame, grid, this.#area, this.#line);
    this.#value = figure.querySelector("strong");
    this.#format = format;
    figure.append(this.#top, this.#drawing, this.#note);
  }

  /** `points` are pairs of a time and a value, in order. `value` is the one to name, and may be null. */
  show(points, { value, note }) {
    this.#value.textContent = value === null ? "–" : this.#format(value);
    this.#note.textContent = note;
    const values = points.map(([, each]) => each);
    const highest = Math.max(0, ...values);
    const top = roundUp(highest);
    this.#top.textContent = highest ? this.#format(top) : "";
    const range = points.length && `From ${this.#format(Math.min(...values))} to ${this.#format(highest)}`;
    this.#drawing.setAttribute("aria-label", range || "Nothing measured yet");

    const start = points[0]?.[0];
    const span = points.at(-1)?.[0] - start;
    const place = ([time, each]) => [(time - start) / span, 1 - each / top].map((part) => (part * SIZE).toFixed(2));
    const line = span > 0 ? `M${points.map(place).join("L")}` : "";
    this.#line.setAttribute("d", line);
    this.#area.setAttribute("d", line && `${line}V${SIZE}H0Z`);
  }
}

/** To a round number with some room above. */
function roundUp(value) {
  if (!value) return 1;
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1.5, 2, 3, 4, 6, 8, 10, 15].find((step) => step * unit >= value * 1.1);
}
