// A Bokeh plot of fixed margins, with the time cursor and the pointer's area laid over its frame.
//
// The cursor is an element, so moving it repaints no canvas.

import { html } from "./elements.js";
import { clamp } from "./numbers.js";

const FONT = {
  major_label_text_font_size: "10px",
  axis_label_text_font_size: "10px",
  axis_label_text_font_style: "normal",
};
const AXIS = {
  ...FONT,
  minor_tick_line_color: null,
  major_tick_in: 0,
  major_tick_out: 3,
  axis_line_color: "#999",
  major_tick_line_color: "#999",
};

export const field = (name) => ({ field: name });

export class Plot {
  constructor(margins) {
    const { Plot: Model, Range1d } = Bokeh.Models;
    this.margins = margins;
    this.model = new Model({
      x_range: new Range1d({ start: 0, end: 1 }),
      y_range: new Range1d({ start: 0, end: 1 }),
      sizing_mode: "stretch_width",
      height: 100,
      title: null,
      toolbar_location: null,
      outline_line_color: null,
      min_border_left: margins.left,
      min_border_right: margins.right,
      min_border_top: margins.top,
      min_border_bottom: margins.bottom,
    });
    this.cursor = html("div", { class: "ex-cursor" });
    this.frame = html("div", { class: "ex-frame" }, this.cursor);
    this.frame.style.inset = `${margins.top}px ${margins.right}px ${margins.bottom}px ${margins.left}px`;
    this.canvas = html("div");
    this.element = html("div", { class: "ex-plot" }, this.canvas, this.frame);
  }

  addAxis(side, ticks) {
    const { BasicTicker, BasicTickFormatter, Grid, LinearAxis } = Bokeh.Models;
    const ticker = new BasicTicker({ desired_num_ticks: ticks });
    const axis = new LinearAxis({ ...AXIS, ticker, formatter: new BasicTickFormatter({ use_scientific: false }) });
    const grid = new Grid({ dimension: side === "left" ? 1 : 0, ticker, grid_line_color: "#ececec" });
    this.model.add_layout(axis, side);
    this.model.add_layout(grid);
    return { axis, grid };
  }

  /** Adds a glyph, and returns a function that gives it its rows. Each of `columns` is a property of a row. */
  addGlyph(name, columns, fixed = {}) {
    const asColumns = (rows) => Object.fromEntries(columns.map((key) => [key, rows.map((row) => row[key])]));
    const source = new Bokeh.Models.ColumnDataSource({ data: asColumns([]) });
    this.model.add_glyph(
      new Bokeh.Models[name]({ ...Object.fromEntries(columns.map((key) => [key, field(key)])), ...fixed }),
      source,
    );
    return (rows) => {
      source.data = asColumns(rows);
    };
  }

  setHeight(frame) {
    this.model.height = frame + this.margins.top + this.margins.bottom;
    this.element.style.height = `${this.model.height}px`;
  }

  /** Draws it for the first time. Its element must be in the page. */
  async mount() {
    if (this.isMounted) return;
    this.isMounted = true;
    const document = new (Bokeh.require("document").Document)();
    document.add_root(this.model);
    await Bokeh.embed.add_document_standalone(document, this.canvas);
  }

  /** Returns where a pointer is in the frame, from 0 to 1 across and down. */
  shareOf(event) {
    const box = this.frame.getBoundingClientRect();
    return [clamp((event.clientX - box.left) / box.width, 0, 1), clamp((event.clientY - box.top) / box.height, 0, 1)];
  }
}
