// Numbers as people read them.

const figures = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const rounded = (number) => figures.format(number);

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** In powers of 1000, as the command shows sizes. */
export function bytes(count) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  let power = 0;
  while (count >= 999.5 * 1000 ** power && power < units.length - 1) power++;
  return `${rounded(count / 1000 ** power)} ${units[power]}`;
}

/** From the figures in a stream's last line, or null if it has none. */
export function tokensPerSecond({ eval_count, eval_duration }) {
  return eval_count && eval_duration ? (eval_count / eval_duration) * 1e9 : null;
}

/** Without the host, the owner and the default tag. */
export const shortName = (model) => model.replace(/^.*\//, "").replace(/:latest$/, "");
