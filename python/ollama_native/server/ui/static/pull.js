// The dialog that pulls a model. A pull goes on while it is closed.

import { stream } from "./api.js";
import { byId, element } from "./dom.js";
import * as models from "./models.js";
import { notify, problem } from "./notices.js";
import { bytes } from "./units.js";

const dialog = byId("pull");
const field = byId("pull-name");
const steps = byId("pull-steps");
let pulling = null;

async function pull(name) {
  setPulling(new AbortController());
  const { signal } = pulling;
  const rows = new Map();
  let failure = "";
  try {
    for await (const step of stream("pull", { model: name }, signal, (line) => line.status === "success")) {
      showStep(rows, step);
    }
    await models.refresh();
    if (!models.pickPulled(name)) failure = `${name} is pulled, but it is not a model that can chat.`;
  } catch (error) {
    failure = signal.aborted ? "The pull is cancelled. Pulling again resumes it." : error.message;
  }
  const warnings = [...rows.values()].map((row) => row.status).filter((status) => status.startsWith("warning:"));
  setPulling(null);
  if (failure && dialog.open) {
    byId("pull-outcome").replaceChildren(problem(failure));
  } else if (failure) {
    notify("pull", `Pulling ${name}: ${failure}`);
  } else {
    field.value = "";
    dialog.close();
    notify("pull", [`${name} is ready.`, ...warnings].join(" "), { calm: true });
  }
}

function setPulling(controller) {
  pulling = controller;
  field.readOnly = byId("pull-suggestions").hidden = Boolean(pulling);
  byId("pull-start").textContent = pulling ? "Cancel" : "Pull";
  byId("pull-badge").textContent = pulling ? "Pulling" : "Pull";
  byId("open-pull").classList.toggle("working", Boolean(pulling));
  byId("pull-outcome").replaceChildren();
  steps.replaceChildren();
}

/** Lines that share a status and a digest move one bar. */
function showStep(rows, { status, digest, total, completed = 0 }) {
  const key = `${status} ${digest}`;
  if (!rows.has(key)) {
    // A step with no size is over when the next begins.
    for (const bar of steps.querySelectorAll("progress:indeterminate")) bar.value = bar.max;
    const row = { status, amount: element("span"), bar: element("progress", { "aria-label": status }) };
    rows.set(key, row);
    steps.append(element("li", {}, element("span", {}, status), row.amount, row.bar));
    steps.scrollTop = steps.scrollHeight;
  }
  if (!total) return;
  const { amount, bar } = rows.get(key);
  Object.assign(bar, { max: total, value: completed });
  const percent = `${Math.floor((100 * completed) / total)}%`;
  amount.textContent = digest ? `${bytes(completed)} of ${bytes(total)} · ${percent}` : percent;
  if (completed < total) byId("pull-badge").textContent = percent;
}

byId("pull-form").addEventListener("submit", (event) => {
  event.preventDefault();
  // What a model's page offers for copying is a whole command.
  const name = field.value.trim().replace(/^ollama(-native)? +(run|pull) +/, "");
  if (!pulling) pull(name);
});

byId("pull-start").addEventListener("click", (event) => {
  if (!pulling) return;
  event.preventDefault();
  // Enter in the field clicks this too, and a second one must not cancel.
  if (document.activeElement !== field || event.detail) pulling.abort();
});

for (const suggestion of byId("pull-suggestions").children) {
  suggestion.addEventListener("click", () => {
    field.value = suggestion.value;
    byId("pull-start").focus();
  });
}

for (const id of ["open-pull", "first-pull"]) byId(id).addEventListener("click", () => dialog.showModal());

addEventListener("beforeunload", (event) => {
  if (pulling) event.preventDefault();
});
