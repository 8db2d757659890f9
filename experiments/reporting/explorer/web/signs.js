// The signs that the map puts on a link: its queue, a pause, marks, drops and an outage.
//
// They are drawn along the x axis, with the head of the queue at zero and the sending node to the left.

import { DROP, LOAD, MARK, PAUSE, QUEUE, loadColour } from "./colours.js";
import { html, svg } from "./elements.js";

export const SENDING_FILL = "#9cc7ea";
export const SLOWED_FILL = "#6fd3b4";

export function queueSign(length, share) {
  return [
    svg("rect", { x: -length, y: -5, width: length, height: 10, rx: 2, fill: "#fff", stroke: QUEUE }),
    svg("rect", { class: "ex-queue", x: -length * share, y: -5, width: length * share, height: 10, fill: QUEUE }),
  ];
}

/** The link is turned by `angle`, and the sign's two bars stay upright. */
export function pauseSign(x, angle) {
  const bars = svg("path", { d: "M-2-3v6M2-3v6", stroke: "#fff", "stroke-width": 1.8 });
  return svg(
    "g",
    { transform: `translate(${x}) rotate(${-angle})` },
    svg("circle", { r: 6.5, fill: PAUSE, stroke: "#fff" }),
    bars,
  );
}

export const markSign = (x, y) => svg("circle", { class: "ex-mark", cx: x, cy: y, r: 3.8, fill: MARK, stroke: "#fff" });
export const dropSign = (x, y) =>
  svg("path", { class: "ex-drop", d: `M${x - 3} ${y - 3}l6 6m0-6l-6 6`, stroke: DROP, "stroke-width": 2 });

/** Returns the key to a map. It lists only what happens in the run. */
export function mapKey(run, isGrouped, queueScale) {
  const entry = (text, ...parts) =>
    html("span", {}, svg("svg", { viewBox: "-9 -7 18 14", "aria-hidden": true }, ...parts), text);
  const line = (attributes) => svg("path", { d: "M-9 0h18", ...attributes });
  const tile = (fill) => [
    svg("rect", { x: -5, y: -1, width: 10, height: 7, fill }),
    svg("rect", { x: -5, y: -6, width: 10, height: 12, fill: "none", stroke: "#4a5561" }),
  ];
  const has = (...keys) => run.links.some((link) => keys.some((key) => link[key]));
  return [
    entry("light load", line({ stroke: loadColour(0.1), "stroke-width": 2 })),
    entry("full load", line({ stroke: LOAD, "stroke-width": 4.5 })),
    has("queue") &&
      entry(`queue, full at ${queueScale}`, svg("g", { transform: "translate(8)" }, ...queueSign(16, 0.6))),
    has("paused") && entry("paused", pauseSign(0, 0)),
    has("marks") && entry("marking", markSign(0, 0)),
    has("drops", "trims") && entry("dropping or trimming", dropSign(0, 0)),
    entry("a host's sending rate", ...tile(SENDING_FILL)),
    run.hasPackets && entry("slowed by its controller", ...tile(SLOWED_FILL)),
    has("changes") && !isGrouped && entry("down", line({ stroke: DROP, "stroke-width": 2, "stroke-dasharray": "3 3" })),
    run.links.some((link) => link.missing && Boolean(link.count) === isGrouped) &&
      entry("not recorded", line({ stroke: "#b4b8bf", "stroke-dasharray": "1 3" })),
  ].filter(Boolean);
}
