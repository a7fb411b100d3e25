// The picker of models, and what each can do.

import { get } from "./api.js";
import { byId, element } from "./dom.js";
import { notify, withdraw } from "./notices.js";
import { recall, remember } from "./preferences.js";
import { bytes, shortName } from "./units.js";

/** "pick" when the user chooses a model, whose name is the `detail`, and "list" when the server's have been read. */
export const events = new EventTarget();

const picker = byId("model");
// Null until the server has answered.
let models = null;
let drawn = "";

const find = (name) => models?.find((model) => model.name === name);

export const hasNone = () => models?.length === 0;

/** The one that was picked last, or else the newest. */
export const preferred = () => (find(recall("model")) ?? models?.[0])?.name ?? "";

/** Of a model that is not listed nothing is known, so the server is left to judge. */
export function capabilities(name) {
  const able = find(name)?.capabilities;
  return { canSee: able?.includes("vision") ?? true, canThink: able?.includes("thinking") ?? false };
}

export async function refresh({ quiet = false } = {}) {
  try {
    const listed = (await get("tags", { quiet })).models;
    models = listed.filter((model) => model.capabilities?.includes("completion") ?? true);
    withdraw("models");
  } catch (error) {
    if (!quiet) notify("models", error.message, { action: { label: "Try again", run: refresh } });
  }
  events.dispatchEvent(new Event("list"));
}

export function pick(name) {
  remember("model", name);
  events.dispatchEvent(new CustomEvent("pick", { detail: name }));
}

/** Picks a model by the name that it was pulled under, and returns whether it can chat. */
export function pickPulled(name) {
  const spelt = (text) =>
    text
      .toLowerCase()
      .replace(/:latest$/, "")
      .split("/")
      .slice(-2)
      .join("/");
  const model = models?.find((each) => [spelt(each.name), `library/${spelt(each.name)}`].includes(spelt(name)));
  if (model) pick(model.name);
  return Boolean(model);
}

export function show(name) {
  const rows = (models ?? []).map((model) => [model.name, describe(model)]);
  if (!find(name))
    rows.unshift([name, name ? `${shortName(name)}${models ? " (not on the server)" : ""}` : "No model"]);
  // Drawing it again would close it under the user's hand.
  if (drawn !== JSON.stringify(rows)) {
    drawn = JSON.stringify(rows);
    picker.replaceChildren(...rows.map(([value, label]) => element("option", { value }, label)));
  }
  picker.value = picker.title = name;
}

function describe({ name, size }) {
  const isAmbiguous = models.some((other) => other.name !== name && shortName(other.name) === shortName(name));
  return `${isAmbiguous ? name : shortName(name)} · ${bytes(size)}`;
}

picker.addEventListener("change", () => pick(picker.value));
// The user may be back from a terminal where they pulled one.
addEventListener("focus", () => refresh({ quiet: true }));
