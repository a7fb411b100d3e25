// Plots the speed of the latest reply. While it streams, each chunk counts as a token; the server's count comes last.

import { byId } from "./dom.js";
import { Plot } from "./plot.js";
import { bytes, counted, rounded, tokensPerSecond } from "./units.js";

const SAMPLE_MS = 100;
// Chunks arrive in bursts, so each point is the mean of this long.
const WINDOW_MS = 1000;
const MOST_POINTS = 1200;

const plot = new Plot(byId("speed"), (speed) => `${rounded(speed)} tokens/s`);
plot.show([], { value: null, note: "Drawn as a reply arrives" });
let latest = null;

export class Speedometer {
  #asked = performance.now();
  #first = null;
  #chunks = 0;
  #counts = [];
  #points = [];
  #timer = setInterval(() => this.#sample(), SAMPLE_MS);

  constructor() {
    latest = this;
    this.#show(null, "Waiting for the first token");
  }

  count() {
    if (this.#first === null) {
      this.#first = performance.now();
      this.#counts.push([this.#first, 0]);
    } else {
      this.#chunks++;
    }
  }

  finish(figures = {}) {
    clearInterval(this.#timer);
    const notes = [
      this.#wait(),
      figures.prompt_eval_count && `Prompt of ${counted(figures.prompt_eval_count, "token")}`,
      figures.peak_memory && `Peak memory ${bytes(figures.peak_memory)}`,
    ];
    const speed = tokensPerSecond(figures);
    // It was over before a line could be drawn.
    if (speed && this.#points.length < 2) this.#points = [this.#asked, performance.now()].map((time) => [time, speed]);
    this.#show(speed, notes.filter(Boolean).join("\n") || "No reply arrived");
  }

  #sample() {
    const now = performance.now();
    if (this.#first === null || now - this.#first < SAMPLE_MS) return;
    while (this.#counts.length > 1 && now - this.#counts[1][0] >= WINDOW_MS) this.#counts.shift();
    const [then, before] = this.#counts[0];
    const speed = ((this.#chunks - before) / (now - then)) * 1000;
    this.#counts.push([now, this.#chunks]);
    this.#points = [...this.#points.slice(1 - MOST_POINTS), [now, speed]];
    this.#show(speed, this.#wait());
  }

  #wait() {
    return this.#first !== null && `First token after ${rounded((this.#first - this.#asked) / 1000)} s`;
  }

  #show(value, note) {
    if (latest === this) plot.show(this.#points, { value, note });
  }
}
