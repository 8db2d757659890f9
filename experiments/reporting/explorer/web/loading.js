// Unpacks BokehJS and the runs' data, which the page holds as gzip in base64.

import { byId, html } from "./elements.js";
import { Run } from "./run.js";

function unpack(id) {
  const text = atob(byId(id).textContent),
    bytes = new Uint8Array(text.length);
  for (let place = 0; place < text.length; place++) bytes[place] = text.charCodeAt(place);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

export async function loadBokeh() {
  document.head.append(html("script", {}, await unpack("ex-bokeh")));
  Bokeh.logger.set_level("warn");
}

const loadedRuns = new Map();

/** Returns the run that an option of the list of runs stands for. */
export async function loadRun(number, name) {
  if (!loadedRuns.has(number)) loadedRuns.set(number, new Run(name, JSON.parse(await unpack(`ex-data-${number}`))));
  return loadedRuns.get(number);
}
