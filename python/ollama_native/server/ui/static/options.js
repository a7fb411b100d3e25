// The form with a conversation's title, system prompt and options. An empty field leaves the choice to the model.

import { byId } from "./dom.js";
import { showOptions } from "./panels.js";

/** "change", whose `detail` holds the fields of a conversation's head. */
export const events = new EventTarget();

const form = byId("options");
const { title, system, think } = form.elements;
const numbers = [...form.querySelectorAll("input[type=number]")];

export function show(head) {
  title.value = head.title;
  system.value = head.system;
  think.value = head.think === null ? "" : JSON.stringify(head.think);
  for (const field of numbers) field.value = head.options[field.name] ?? "";
}

/** If a number is out of its range, this shows the user which. */
export function check() {
  if (form.checkValidity()) return true;
  showOptions();
  return form.reportValidity();
}

for (const field of numbers) field.placeholder = "Default";

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", () => {
  const given = numbers.filter((field) => field.value && field.validity.valid);
  const detail = {
    title: title.value.trim(),
    system: system.value,
    think: JSON.parse(think.value || "null"),
    options: Object.fromEntries(given.map((field) => [field.name, field.valueAsNumber])),
  };
  events.dispatchEvent(new CustomEvent("change", { detail }));
});
