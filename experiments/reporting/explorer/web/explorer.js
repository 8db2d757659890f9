// The explorer's state: the runs that are shown, the selection, the cursor's `time`, and the view from `start` to `end`.

import { newPalette } from "./colours.js";
import { html } from "./elements.js";
import { focusOf, worstMoment } from "./focus.js";
import { clamp, countBelow, largest, timeUnit } from "./numbers.js";
import { Pane } from "./pane.js";
import { PANELS, topOf } from "./panels.js";
import { peakOf } from "./run.js";

const PLAY_MILLISECONDS = 15_000; // for the whole view
const LEAST_STEPS = 20; // in a view that holds fewer samples, a step is a fraction of it
const RATE_STEPS = 120; // about this many steps of a rate are drawn across the view
const DEEPEST_ZOOM = 1e5;

/** It sends the events `runs`, `selection` and `time`, after the change of that name. */
export class Explorer extends EventTarget {
  runs = [];
  selection = null;
  wantsGroups = null; // until the reader chooses, each run has its own default
  isPlaying = false;

  constructor(container) {
    super();
    this.grid = container.appendChild(html("div", { class: "ex-grid" }));
    this.allPanes = [new Pane(this), new Pane(this)];
    this.grid.append(...this.allPanes.map((pane) => pane.element));
  }

  get panes() {
    return this.allPanes.slice(0, this.runs.length);
  }

  tell(what) {
    this.dispatchEvent(new Event(what));
  }

  isGrouped(run) {
    return !run.maps.nodes || (Boolean(run.maps.groups) && (this.wantsGroups ?? run.isGrouped));
  }

  /** Shows one or two runs. The cursor and a zoomed view stay where they are, as far as the new runs reach. */
  async show(runs) {
    const isZoomed = this.end - this.start < 0.999 * this.length;
    this.runs = runs;
    this.length = largest(runs.map((run) => run.end)) || 1;
    this.unit = timeUnit(this.length);
    if (!isZoomed || this.end > this.length) [this.start, this.end] = [0, this.length];
    this.firstTime ??= worstMoment(runs[0], focusOf(runs[0], null, this.isGrouped(runs[0])));
    this.time = clamp(this.time ?? this.firstTime, this.start, this.end);
    this.grid.classList.toggle("ex-pair", runs.length > 1);
    this.allPanes.forEach((pane, place) => (pane.element.hidden = place >= runs.length));
    this.tell("runs");
    await this.draw();
  }

  select(selection) {
    this.selection = selection;
    return this.draw();
  }

  group(isWanted) {
    this.wantsGroups = isWanted;
    return this.draw();
  }

  /** Draws every pane. Two runs get the same charts on the same scales. */
  async draw() {
    const focuses = this.runs.map((run) => focusOf(run, this.selection, this.isGrouped(run)));
    const charts = Object.entries(PANELS)
      .map(([name, panelOf]) => {
        const style = { colourOf: newPalette(), grain: (this.end - this.start) / RATE_STEPS };
        return [name, this.runs.map((run, place) => panelOf(run, focuses[place], style))];
      })
      .filter(([, panels]) => panels.some((panel) => panel.isWanted));
    const queueScale = largest(this.runs.flatMap((run) => run.links.map((link) => peakOf(link.queue)))) || 1;
    const drawing = this.runs.map((run, place) => {
      const own = charts.map(([name, panels]) => [name, panels[place], largest(panels.map(topOf))]);
      return this.panes[place].draw(run, focuses[place], this.isGrouped(run), own, queueScale);
    });
    this.tell("selection");
    this.tell("time");
    await Promise.all(drawing);
  }

  drawMaps() {
    for (const pane of this.panes) {
      pane.drawMap();
      pane.showTime();
    }
  }

  /** Moves the cursor, and takes the view along if the cursor leaves it. */
  moveTo(time) {
    const span = this.end - this.start;
    this.time = clamp(time, 0, this.length);
    if (this.time < this.start || this.time > this.end) return this.zoomTo(this.time - span / 2, this.time + span / 2);
    for (const pane of this.panes) pane.showTime();
    this.tell("time");
  }

  /** Moves the cursor by some samples, which are those of the run that has the next one. */
  step(count) {
    let { time } = this;
    const most = (this.end - this.start) / LEAST_STEPS;
    for (let left = Math.abs(count); left > 0; left--) {
      const edges = this.runs.map(
        ({ finestAxis }) =>
          finestAxis[count > 0 ? countBelow(finestAxis, time + 1e-4) : countBelow(finestAxis, time) - 1],
      );
      const known = edges.filter((edge) => edge !== undefined);
      time = count > 0 ? Math.min(time + most, ...known) : Math.max(time - most, ...known);
    }
    this.moveTo(time);
  }

  zoomTo(start, end) {
    const span = clamp(end - start, this.length / DEEPEST_ZOOM, this.length);
    const isSameScale = Math.abs(span / (this.end - this.start) - 1) < 1e-6;
    this.start = clamp(start, 0, this.length - span);
    this.end = this.start + span;
    this.time = clamp(this.time, this.start, this.end);
    if (!isSameScale) return this.draw();
    for (const pane of this.panes) pane.showView();
    this.tell("time");
  }

  /** Zooms around the cursor. */
  zoomBy(factor) {
    const span = (this.end - this.start) / factor;
    this.zoomTo(this.time - span / 2, this.time + span / 2);
  }

  /** Starts or stops the cursor. It runs to the end of the view, so zooming in slows it down. */
  togglePlay() {
    this.isPlaying = !this.isPlaying;
    cancelAnimationFrame(this.nextFrame);
    let before = null;
    const advance = (now) => {
      const time = this.time + ((now - (before ?? now)) / PLAY_MILLISECONDS) * (this.end - this.start);
      before = now;
      this.isPlaying = time < this.end;
      this.moveTo(Math.min(time, this.end));
      if (this.isPlaying) this.nextFrame = requestAnimationFrame(advance);
    };
    if (this.isPlaying) this.nextFrame = requestAnimationFrame(advance);
    // The first play starts at the beginning, since the cursor was put at the worst moment only for a first look.
    this.moveTo(this.isPlaying && (this.time >= this.end || this.time === this.firstTime) ? this.start : this.time);
  }
}
