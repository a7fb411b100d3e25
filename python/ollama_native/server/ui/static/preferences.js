// Small settings that outlive a reload. Where the browser refuses storage, they last as long as the page.

const inPage = new Map();
const STORES = ["sessionStorage", "localStorage"];

export function recall(name) {
  if (inPage.has(name)) return inPage.get(name);
  for (const store of STORES) {
    const value = attempt(() => window[store].getItem(`ollama-native:${name}`));
    if (value) return value;
  }
  return "";
}

/** An empty value forgets. Unless it is `lasting`, the value ends with the tab. */
export function remember(name, value, { lasting = true } = {}) {
  inPage.set(name, value);
  for (const store of STORES) attempt(() => window[store].removeItem(`ollama-native:${name}`));
  if (value) attempt(() => (lasting ? localStorage : sessionStorage).setItem(`ollama-native:${name}`, value));
}

function attempt(use) {
  try {
    return use();
  } catch {
    return null;
  }
}
