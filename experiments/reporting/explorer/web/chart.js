// A chart over time: lines, or rows of bars. Its key gives each line's value at the cursor.

import { button, html, swatch } from "./elements.js";
import { clamp, figure } from "./numbers.js";
import { Plot } from "./plot.js";

const MARGINS = { left: 86, right: 14, top: 6, bottom: 20 };
const LINES_HEIGHT = 84;
const DRAG_PIXELS = 6; // a shorter drag is a click
const DASHES = { solid: [], dashed: [5, 3], dotted: [2, 3] };

export class Chart {
  constructor(name, explorer) {
    this.explorer = explorer;
    this.plot = new Plot(MARGINS);
    this.plot.addAxis("below", 5);
    this.values = this.plot.addAxis("left", 3);
    this.setBars = this.plot.addGlyph("Quad", ["left", "right", "top", "bottom", "fill_color", "line_color"], {
      line_width: 0.5,
    });
    this.setLines = this.plot.addGlyph("MultiLine", ["xs", "ys", "line_color", "line_width"], { line_join: "round" });
    this.setDashed = this.plot.addGlyph("MultiLine", ["xs", "ys", "line_color", "line_width"], {
      line_dash: DASHES.dashed,
    });
    this.setDotted = this.plot.addGlyph("MultiLine", ["xs", "ys", "line_color", "line_width"], {
      line_dash: DASHES.dotted,
    });
    this.title = html("h4");
    this.key = html("div", { class: "ex-key" });
    this.labels = html("div", { class: "ex-labels ex-rows" });
    Object.assign(this.labels.style, {
      top: `${MARGINS.top}px`,
      bottom: `${MARGINS.bottom}px`,
      width: `${MARGINS.left - 4}px`,
    });
    this.plot.element.append(this.labels);
    this.readout = html("p", { class: "ex-readout" });
    this.element = html(
      "div",
      { class: "ex-chart", "data-chart": name },
      this.title,
      this.key,
      this.plot.element,
      this.readout,
    );
    this.listen();
  }

  listen() {
    const { frame } = this.plot,
      band = html("div", { class: "ex-band" });
    const timeAt = (share) => this.explorer.start + share * (this.explorer.end - this.explorer.start);
    let pressed = null;
    const release = () => {
      pressed = null;
      band.remove();
    };
    const sharesOf = (event) => [pressed, event].map((each) => this.plot.shareOf(each)[0]).sort((a, b) => a - b);
    frame.onpointerdown = (event) => {
      if (event.button !== 0) return;
      pressed = event;
      frame.setPointerCapture(event.pointerId);
    };
    frame.onpointermove = (event) => {
      if (!pressed) return;
      const [left, right] = sharesOf(event);
      Object.assign(band.style, { left: `${100 * left}%`, width: `${100 * (right - left)}%` });
      frame.append(band);
    };
    frame.onpointerup = (event) => {
      if (!pressed) return;
      if (Math.abs(event.clientX - pressed.clientX) < DRAG_PIXELS)
        this.explorer.moveTo(timeAt(this.plot.shareOf(event)[0]));
      else this.explorer.zoomTo(...sharesOf(event).map(timeAt));
      release();
    };
    frame.onpointercancel = release;
  }

  /** Draws a panel of panels.js. `top` is the highest value on its axis, which the run beside shares. */
  draw(panel, top, events) {
    const { unit } = this.explorer,
      { lines = [], rows, bars = [], keys = [] } = panel;
    const inUnits = (times) => times.map((time) => time / unit.size);
    const height = (rows ? top : 1.08 * top) || 1;
    const asLine = (line) => ({
      xs: inUnits(line.times),
      ys: line.values,
      line_color: line.colour,
      line_width: line.width ?? 1.5,
    });
    const drawn = (dash) =>
      lines
        .filter((line) => (line.dash ?? "solid") === dash && line.times)
        .map(asLine)
        .reverse();
    const moments = events.map((event) =>
      asLine({ times: [event.time, event.time], values: [0, height], colour: "#999", width: 1 }),
    );
    this.panel = panel;
    this.plot.setHeight(rows ? height * panel.rowHeight : (panel.height ?? LINES_HEIGHT));
    this.plot.model.y_range.setv(rows ? { start: height, end: 0 } : { start: 0, end: height });
    this.values.axis.visible = this.values.grid.visible = !rows;
    this.values.axis.axis_label = panel.unit ?? "";
    this.setBars(bars.map((bar) => ({ ...bar, left: bar.left / unit.size, right: bar.right / unit.size })));
    this.setLines(drawn("solid"));
    this.setDashed(drawn("dashed"));
    this.setDotted([...drawn("dotted"), ...moments]);
    this.title.replaceChildren(panel.title, html("span", {}, ` ${panel.about}, over time in ${unit.name}`));
    this.labels.replaceChildren(
      ...Array.from({ length: rows ? top : 0 }, (_, row) =>
        rows[row] ? this.named(rows[row], rows[row].label) : html("span"),
      ),
    );
    this.figures = [];
    this.key.replaceChildren(...[...lines.filter((line) => line.label), ...keys].map((line) => this.keyOf(line)));
    this.readout.hidden = !panel.describe;
  }

  named(item, ...children) {
    const element = item.selects
      ? button(() => this.explorer.select(item.selects), ...children)
      : html("span", {}, ...children);
    element.title = item.label;
    return element;
  }

  keyOf(line) {
    const value = line.valueAt ? [html("strong")] : [];
    if (line.valueAt) this.figures.push([line, value[0]]);
    return this.named(line, swatch(line.colour, line.dash), line.label, ...value);
  }

  showView({ start, end, unit }) {
    this.plot.model.x_range.setv({ start: start / unit.size, end: end / unit.size });
  }

  showTime({ time, start, end }) {
    this.plot.cursor.style.left = `${100 * clamp((time - start) / (end - start), 0, 1)}%`;
    for (const [line, element] of this.figures) element.textContent = figure(line.valueAt(time));
    if (this.panel.describe) this.readout.textContent = this.panel.describe(time);
  }
}
