// The lists beside the map: the links that are worst off at the cursor, and the run's events.

import { button, html } from "./elements.js";
import { figure, highest, timeText } from "./numbers.js";

const WORST_LINKS = 4;

export class Lists {
  constructor(explorer) {
    this.explorer = explorer;
    this.head = html("tr");
    this.body = html("tbody");
    this.events = html("ul", { class: "ex-events" });
    const table = html("table", { class: "ex-now" }, html("thead", {}, this.head), this.body);
    this.element = html("div", { class: "ex-lists" }, table, html("h4", {}, "Events"), this.events);
  }

  draw(run, isGrouped) {
    const { explorer } = this;
    this.run = run;
    this.links = isGrouped ? run.groupLinks : run.ports;
    const load = { heading: "load (%)", of: (link, time) => run.during(link.load, time) / 10 };
    const busiest = { heading: "busiest (%)", of: (link, time) => run.during(link.peakLoad, time) / 10 };
    const queue = { heading: "queue (kB)", of: (link, time) => run.depth(link.queue, time) / 1000 };
    const paused = { heading: "paused (%)", of: (link, time) => run.during(link.paused, time) / 10 };
    this.columns = run.hasPackets ? [queue, paused, load] : isGrouped ? [load, busiest] : [load];
    const headings = [
      `${run.hasPackets ? "Fullest" : "Busiest"} at the cursor`,
      ...this.columns.map((column) => column.heading),
    ];
    this.head.replaceChildren(...headings.map((heading) => html("th", {}, heading)));
    // The rows stay while their content changes, so that one can be clicked or keep the keyboard's focus during play.
    this.rows = Array.from({ length: WORST_LINKS }, () => {
      const row = { cells: this.columns.map(() => html("td")) };
      row.name = button(() => explorer.select({ kind: "link", name: row.link.name }));
      return row;
    });
    this.body.replaceChildren(...this.rows.map((row) => html("tr", {}, html("td", {}, row.name), ...row.cells)));
    const itemOf = (event) => {
      const when = html("time", {}, timeText(event.time, explorer.unit, explorer.length));
      return html(
        "li",
        {},
        button(() => explorer.moveTo(event.time), when, html("span", {}, event.text)),
      );
    };
    this.events.replaceChildren(...run.events.map(itemOf));
    this.passed = null;
  }

  showTime({ time }) {
    // The first column decides, and the later ones break its ties.
    const score = (link) => this.columns.reduce((total, column) => 1000 * total + column.of(link, time), 0);
    const worst = highest(this.links, score, WORST_LINKS);
    this.rows.forEach((row, place) => {
      row.link = worst[place];
      row.name.hidden = !row.link;
      row.name.title = row.name.textContent = row.link?.name ?? "";
      row.cells.forEach(
        (cell, column) => (cell.textContent = row.link ? figure(this.columns[column].of(row.link, time)) : ""),
      );
    });
    const passed = this.run.events.findLastIndex((event) => event.time <= time);
    if (passed === this.passed) return;
    this.passed = passed;
    [...this.events.children].forEach(
      (item, place) => (item.className = place === passed ? "ex-past ex-latest" : place < passed ? "ex-past" : ""),
    );
    this.events.scrollTop = (this.events.children[passed]?.offsetTop ?? 0) - this.events.clientHeight / 2;
  }
}
