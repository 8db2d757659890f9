// Arithmetic on lists, and numbers and times as text. Times are in nanoseconds.

export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
export const largest = (values) => values.reduce((most, value) => Math.max(most, value), 0);
export const sum = (values) => values.reduce((total, value) => total + value, 0);

/** Returns the `count` items with the highest scores above zero, the highest first. */
export function highest(items, score, count) {
  const scored = items.map((item) => [score(item), item]).filter(([value]) => value > 0);
  return scored
    .sort((a, b) => b[0] - a[0])
    .slice(0, count)
    .map(([, item]) => item);
}

/** Returns how many of the sorted values are below `limit`. */
export function countBelow(sorted, limit) {
  let low = 0,
    high = sorted.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] < limit) low = middle + 1;
    else high = middle;
  }
  return low;
}

const FORMATS = [0, 1, 2, 3, 4, 5, 6].map(
  (digits) => new Intl.NumberFormat("en", { minimumFractionDigits: digits, maximumFractionDigits: digits }),
);

export const figure = (value) => FORMATS[value === 0 || value >= 100 ? 0 : value >= 1 ? 1 : 2].format(value);
export const whole = (value) => FORMATS[0].format(value);

export function timeUnit(longest) {
  return longest < 1e7
    ? { size: 1e3, name: "µs" }
    : longest < 1e10
      ? { size: 1e6, name: "ms" }
      : { size: 1e9, name: "s" };
}

/** Returns a time with enough digits to tell it from its neighbours in a view that is `span` long. */
export function timeText(time, unit, span) {
  const digits = clamp(Math.ceil(Math.log10((500 * unit.size) / span)), 0, FORMATS.length - 1);
  return `${FORMATS[digits].format(time / unit.size)} ${unit.name}`;
}
