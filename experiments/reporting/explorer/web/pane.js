// All that is shown of one run: its map, its lists and its charts.

import { Chart } from "./chart.js";
import { html } from "./elements.js";
import { Ladder } from "./ladder.js";
import { Lists } from "./lists.js";
import { FabricMap } from "./map.js";
import { timeText } from "./numbers.js";
import { PANELS } from "./panels.js";

export class Pane {
  constructor(explorer) {
    this.explorer = explorer;
    this.map = new FabricMap(explorer);
    this.lists = new Lists(explorer);
    this.charts = new Map(); // each is made when it is first needed, and then takes its place
    this.places = new Map(["ladder", ...Object.keys(PANELS)].map((name) => [name, document.createComment(name)]));
    this.name = html("strong");
    this.moment = html("span");
    const side = html("div", { class: "ex-side" }, this.map.element, this.places.get("ladder"), this.lists.element);
    const column = html("div", { class: "ex-charts" }, ...Object.keys(PANELS).map((name) => this.places.get(name)));
    this.notes = html("p", { class: "ex-notes" });
    this.element = html("div", { class: "ex-pane" }, html("h3", {}, this.name, this.moment), side, column, this.notes);
  }

  chart(name) {
    if (!this.charts.has(name)) {
      this.charts.set(name, name === "ladder" ? new Ladder(this.explorer) : new Chart(name, this.explorer));
      this.places.get(name).replaceWith(this.charts.get(name).element);
    }
    return this.charts.get(name);
  }

  /** Draws a run. `panels` holds each chart's name, its panel and the top of its axis. */
  async draw(run, focus, isGrouped, panels, queueScale) {
    const { selection } = this.explorer;
    Object.assign(this, { run, focus, isGrouped, queueScale });
    this.shown = panels.map(([name, panel, top]) => {
      this.chart(name).draw(panel, top, run.events);
      return this.chart(name);
    });
    if (run.packets) {
      this.chart("ladder").draw(run, focus);
      this.shown.push(this.chart("ladder"));
    }
    for (const chart of this.charts.values()) chart.element.hidden = !this.shown.includes(chart);
    this.name.textContent = run.name;
    this.what = !selection
      ? ""
      : focus.selection
        ? `, ${selection.kind} ${selection.name}`
        : `, which has no ${selection.kind} ${selection.name}`;
    this.notes.textContent = run.notes.join(" ");
    this.lists.draw(run, isGrouped);
    this.drawMap();
    this.showView();
    await Promise.all(this.shown.map((chart) => chart.plot.mount()));
  }

  drawMap() {
    this.map.draw(this.run, this.focus, this.isGrouped, this.queueScale);
  }

  showView() {
    for (const chart of this.shown) chart.showView(this.explorer);
    this.showTime();
  }

  showTime() {
    const { time, start, end, unit } = this.explorer;
    this.moment.textContent = `${this.what}, at ${timeText(time, unit, end - start)}${time > this.run.end ? ", after its end" : ""}`;
    for (const part of [this.map, this.lists, ...this.shown]) part.showTime(this.explorer);
  }
}
