// What each colour stands for. They are Okabe and Ito's, or near them, for colour-blind readers.

export const LOAD = "#0b5394";
export const QUEUE = "#7b3294";
export const PAUSE = "#d7301f";
export const MARK = "#f0a500";
export const SLOWED = "#009e73";
export const DROP = "#1c1c1c";
export const GREY = "#8a8f98";

const LINES = ["#0072b2", "#e69f00", "#009e73", "#56b4e9", "#cc79a7", "#d55e00", "#332288", "#999933"];

/** Returns a function that gives each name a colour of its own, and the same one when it comes again. */
export function newPalette() {
  const given = new Map();
  return (name, ofFirst = LINES[0]) => {
    if (!given.has(name)) given.set(name, given.size ? LINES[given.size % LINES.length] : ofFirst);
    return given.get(name);
  };
}

export function loadColour(share) {
  const mix = (light, dark) => Math.round(light + (dark - light) * share);
  return `rgb(${mix(176, 11)}, ${mix(208, 83)}, ${mix(234, 148)})`;
}
