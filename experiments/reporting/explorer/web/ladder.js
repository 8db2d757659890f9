// The ladder diagram: a line for each frame from one node's lane to the next, with time running down.
//
// A whole run's frames would merge into one area, so it shows a few round trips around the cursor.

import { DROP, GREY, MARK, PAUSE, QUEUE, SLOWED } from "./colours.js";
import { button, html, swatch } from "./elements.js";
import { clamp, countBelow, largest, timeText } from "./numbers.js";
import { Plot } from "./plot.js";

const LADDER_MARGINS = { left: 58, right: 6, top: 20, bottom: 6 };
const LADDER_HEIGHT = 320;
const MAX_LANES = 8;
const CROSSINGS = 7; // the diagram is as long as this many crossings of a link
const MAX_LABELS = 24;
const FRAME_KINDS = {
  data: { label: "data", colour: "#4a98d1" },
  marked: { label: "marked data", colour: MARK },
  read: { label: "READ request", colour: "#332288", isRare: true },
  ack: { label: "ACK", colour: "#c9ccd1", isBehind: true },
  credit: { label: "credit", colour: "#999933" },
  other: { label: "other", colour: GREY },
  nak: { label: "NAK", colour: DROP, isRare: true },
  trimmed: { label: "trimmed", colour: QUEUE, isRare: true },
  cnp: { label: "CNP", colour: SLOWED, isRare: true },
  xoff: { label: "pause", colour: PAUSE, isRare: true },
  xon: { label: "resume", colour: "#f59b90", isRare: true },
};

function framesOf({ packets }) {
  const keys = Object.keys(packets);
  return packets.sent.map((_, row) => {
    const frame = Object.fromEntries(keys.map((key) => [key, packets[key][row]]));
    return { ...frame, style: FRAME_KINDS[frame.kind === "data" && frame.marked === "1" ? "marked" : frame.kind] };
  });
}

/** Returns the nodes in the order in which data reached them, so that it runs from left to right. */
function lanesOf(frames) {
  const reached = new Map();
  for (const { kind, node, peer, arrived } of frames) {
    if (kind !== "data") continue;
    if (!reached.has(node)) reached.set(node, -1);
    if (!reached.has(peer)) reached.set(peer, arrived);
  }
  const nodes = [...new Set(frames.flatMap((frame) => [frame.node, frame.peer]))];
  return nodes.sort(
    (a, b) => (reached.get(a) ?? -1) - (reached.get(b) ?? -1) || a.localeCompare(b, "en", { numeric: true }),
  );
}

export class Ladder {
  constructor(explorer) {
    this.explorer = explorer;
    this.plot = new Plot(LADDER_MARGINS);
    this.axis = this.plot.addAxis("left", 7).axis;
    this.plot.setHeight(LADDER_HEIGHT);
    this.setSegments = this.plot.addGlyph("Segment", ["x0", "y0", "x1", "y1", "line_color", "line_width"]);
    this.setEnds = this.plot.addGlyph("Scatter", ["x", "y", "fill_color"], { size: 4, line_color: null });
    const font = {
      text_font_size: "10px",
      text_align: "center",
      text_baseline: "middle",
      background_fill_color: "#ffffffd9",
    };
    this.setTexts = this.plot.addGlyph("Text", ["x", "y", "text"], font);
    this.title = html("h4");
    this.key = html("div", { class: "ex-key" });
    this.labels = html("div", { class: "ex-labels ex-lanes" });
    Object.assign(this.labels.style, { left: `${LADDER_MARGINS.left}px`, right: `${LADDER_MARGINS.right}px` });
    this.plot.element.append(this.labels);
    this.readout = html("p", { class: "ex-readout" });
    const stepper = (direction, text) => button(() => this.goToNext(this.frames, direction), text);
    const steppers = html(
      "div",
      { class: "ex-key ex-screen" },
      stepper(-1, "‹ previous frame"),
      stepper(1, "next frame ›"),
    );
    this.element = html(
      "div",
      { class: "ex-chart ex-ladder", "data-chart": "ladder" },
      this.title,
      this.key,
      this.plot.element,
      steppers,
      this.readout,
    );
    this.plot.frame.onclick = (event) => this.pick(...this.plot.shareOf(event));
  }

  draw(run, focus) {
    const all = (run.frames ??= framesOf(run)),
      everyLane = lanesOf(all);
    const flow =
      focus.selection?.kind === "flow" || everyLane.length > MAX_LANES ? (focus.flows[0] ?? run.flows[0]) : null;
    this.lanes = flow ? [...new Set(flow.path.flatMap((hop) => [hop.node, hop.peer]))] : everyLane;
    const isOwn = (frame) =>
      !flow || !frame.src || [frame.src, frame.dst].every((node) => node === flow.src || node === flow.dst);
    this.frames = all.filter(
      (frame) => this.lanes.includes(frame.node) && this.lanes.includes(frame.peer) && isOwn(frame),
    );
    this.sent = this.frames.map((frame) => frame.sent);
    this.crossing = largest(this.frames.map((frame) => frame.arrived - frame.sent)) || run.end;
    this.span = this.current = null;
    this.plot.model.x_range.setv({ start: -0.5, end: Math.max(1, this.lanes.length) - 0.5 });
    this.axis.axis_label = `time (${this.explorer.unit.name})`;
    this.title.replaceChildren(
      "Ladder diagram",
      html("span", {}, ` of ${flow ? flow.name : "all frames"}, around the cursor`),
    );
    this.labels.replaceChildren(
      ...this.lanes.map((name) => button(() => this.explorer.select({ kind: "node", name }), name)),
    );
    this.key.replaceChildren(...Object.values(FRAME_KINDS).flatMap((style) => this.keyOf(style)));
  }

  keyOf(style) {
    const own = this.frames.filter((frame) => frame.style === style);
    const delivered = own.filter((frame) => !frame.dst || frame.peer === frame.dst); // so each packet counts once
    const element = button(() => this.goToNext(own, 1), swatch(style.colour), `${style.label} (${delivered.length})`);
    element.title = "Go to the next one";
    return own.length ? [element] : [];
  }

  /** Moves the cursor to the next or previous of some frames, and from the last one round to the first. */
  goToNext(frames, direction) {
    const { time } = this.explorer,
      place = this.current?.sent === time ? frames.indexOf(this.current) : -1;
    const next =
      place >= 0
        ? place + direction
        : countBelow(
            frames.map((frame) => frame.sent),
            time,
          ) -
          (direction < 0);
    if (frames.length) this.goTo(frames.at(next % frames.length));
  }

  goTo(frame) {
    this.current = frame;
    this.explorer.moveTo(frame.sent);
  }

  /** Goes to the frame that passes nearest to a place in the diagram. */
  pick(across, down) {
    const x = across * this.lanes.length - 0.5,
      time = this.top + down * this.span;
    const distance = (frame) => {
      const [from, to] = [frame.node, frame.peer].map((node) => this.lanes.indexOf(node)),
        share = (x - from) / (to - from);
      return share < 0 || share > 1 ? Infinity : Math.abs(frame.sent + share * (frame.arrived - frame.sent) - time);
    };
    const nearest = this.shown.reduce(
      (best, frame) => (distance(frame) < distance(best) ? frame : best),
      this.shown[0],
    );
    if (nearest && distance(nearest) < this.span / 30) this.goTo(nearest);
    else this.explorer.moveTo(time);
  }

  showView() {}

  showTime({ time, start, end, unit }) {
    const span = Math.min(end - start, CROSSINGS * this.crossing);
    const wasAt = [this.top, this.span, this.drawnCurrent];
    if (span !== this.span || time < this.top || time > this.top + 0.9 * span)
      this.top = Math.max(0, time - 0.3 * span);
    this.span = span;
    if (this.current?.sent !== time) this.current = null;
    if ([this.top, span, this.current].some((value, place) => value !== wasAt[place])) this.drawFrames(unit);
    this.plot.cursor.style.top = `${100 * clamp((time - this.top) / span, 0, 1)}%`;
    const frame = this.current ?? this.frames[countBelow(this.sent, time + 1e-4) - 1];
    this.readout.textContent = frame
      ? `${this.current ? "This frame" : "The latest frame"}: ${this.describe(frame, unit)}`
      : "";
  }

  drawFrames(unit) {
    const [first, last] = [this.top - this.crossing, this.top + this.span].map((time) => countBelow(this.sent, time));
    const [top, bottom] = [this.top / unit.size, (this.top + this.span) / unit.size];
    this.drawnCurrent = this.current;
    const layer = ({ style }) => (style.isRare ? 1 : style.isBehind ? -1 : 0);
    this.shown = this.frames.slice(first, last).sort((a, b) => layer(a) - layer(b));
    const segments = this.shown.map((frame) => ({
      frame,
      x0: this.lanes.indexOf(frame.node),
      y0: frame.sent / unit.size,
      x1: this.lanes.indexOf(frame.peer),
      y1: frame.arrived / unit.size,
      line_color: frame.style.colour,
      line_width: frame === this.current ? 4 : frame.style.isRare ? 2 : 1,
    }));
    const lanes = this.lanes.map((_, x) => ({
      x0: x,
      y0: top,
      x1: x,
      y1: bottom,
      line_color: "#4a5561",
      line_width: 1.5,
    }));
    this.plot.model.y_range.setv({ start: bottom, end: top });
    this.setSegments([...lanes, ...segments]);
    this.setEnds(segments.map((each) => ({ x: each.x1, y: each.y1, fill_color: each.line_color })));
    this.setTexts(this.labelsOf(segments, top, bottom - top));
  }

  /** Labels the rare frames, and all if there are few, but leaves out a label that would cover another. */
  labelsOf(segments, top, span) {
    const labels = [],
      gap = (12 * span) / LADDER_HEIGHT;
    for (const { frame, x0, y0, x1, y1 } of segments.toReversed()) {
      const x = x0 + 0.5 * Math.sign(x1 - x0),
        y = y0 + ((y1 - y0) * 0.5) / Math.abs(x1 - x0);
      const isWanted = frame.style.isRare || segments.length <= MAX_LABELS;
      const fits = Math.abs(y - top - span / 2) < (span - gap) / 2;
      if (isWanted && fits && !labels.some((other) => other.x === x && Math.abs(other.y - y) < gap)) {
        labels.push({
          x,
          y,
          text: ["data", "ack", "nak", "trimmed"].includes(frame.kind)
            ? `${frame.style.label} ${frame.psn}`
            : frame.style.label,
        });
      }
    }
    return labels;
  }

  describe(frame, unit) {
    const at = (time) => timeText(time, unit, 1000),
      whose = frame.src ? ` from ${frame.src} to ${frame.dst}, PSN ${frame.psn}` : "";
    return `${frame.style.label}${whose}, ${frame.frame_bytes} bytes. It left ${frame.node} at ${at(frame.sent)} and had reached ${frame.peer} at ${at(frame.arrived)}.`;
  }
}
