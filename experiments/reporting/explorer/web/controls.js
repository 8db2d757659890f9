// Connects the buttons, the lists and the keyboard to the explorer.

import { byId, html } from "./elements.js";
import { loadRun } from "./loading.js";
import { timeText } from "./numbers.js";

const ZOOM = 2;
const MANY_STEPS = 10;
// The pixels that fit on A4 and on Letter, under the heading.
const PAPER_WIDTH = 660;
const PAPER_HEIGHT = 850;
const LEAST_PRINT_SCALE = 0.5;

export const say = (text) => (byId("ex-message").textContent = text);

/** Shows the runs that the two lists name. */
export async function showChosenRuns(explorer) {
  const options = ["ex-run", "ex-beside"].map((id) => byId(id).selectedOptions[0]).filter((option) => option.value);
  await explorer.show(await Promise.all(options.map((option) => loadRun(option.value, option.textContent))));
}

function connectTime(explorer) {
  const slider = byId("ex-time");
  byId("ex-play").onclick = () => explorer.togglePlay();
  byId("ex-back").onclick = () => explorer.step(-1);
  byId("ex-forward").onclick = () => explorer.step(1);
  byId("ex-zoom-in").onclick = () => explorer.zoomBy(ZOOM);
  byId("ex-zoom-out").onclick = () => explorer.zoomBy(1 / ZOOM);
  byId("ex-zoom-all").onclick = () => explorer.zoomTo(0, explorer.length);
  slider.oninput = () => explorer.moveTo(Number(slider.value));
  explorer.addEventListener("time", () => {
    const { time, start, end, unit, isPlaying } = explorer;
    Object.assign(slider, { min: start, max: end, value: time });
    byId("ex-when").textContent = slider.ariaValueText = timeText(time, unit, end - start);
    byId("ex-play").textContent = isPlaying ? "Pause" : "Play";
  });
}

function connectSelection(explorer) {
  const list = byId("ex-show"),
    valueOf = (selection) => (selection ? JSON.stringify([selection.kind, selection.name]) : "");
  explorer.addEventListener("runs", () => {
    const names = {
      flow: (run) => run.flows.map((flow) => flow.name),
      link: (run) => run.links.map((link) => link.name),
      node: (run) => run.links.map((link) => link.node),
    };
    const groups = Object.entries(names).map(([kind, namesOf]) => {
      const options = [...new Set(explorer.runs.flatMap(namesOf))].map((name) =>
        html("option", { value: valueOf({ kind, name }) }, name),
      );
      return html("optgroup", { label: `A ${kind}` }, ...options);
    });
    list.replaceChildren(html("option", { value: "" }, "the whole fabric"), ...groups);
    byId("ex-grouping").hidden = !explorer.runs.some((run) => run.maps.groups && run.maps.nodes);
  });
  explorer.addEventListener("selection", () => {
    list.value = valueOf(explorer.selection);
    byId("ex-clear").disabled = !explorer.selection;
    byId("ex-grouped").checked = explorer.runs.some((run) => explorer.isGrouped(run));
    say("");
    // The button that was pressed may be gone, and the keys would then stop working.
    if (document.activeElement === document.body || document.activeElement.disabled) keepFocus();
  });
  list.onchange = () => {
    const [kind, name] = list.value ? JSON.parse(list.value) : [];
    explorer.select(kind ? { kind, name } : null);
  };
  byId("ex-clear").onclick = () => explorer.select(null);
  byId("ex-grouped").onchange = (event) => explorer.group(event.target.checked);
  byId("ex-run").onchange = byId("ex-beside").onchange = () => showChosenRuns(explorer);
}

let hasBeenUsed = false;

function keepFocus() {
  if (hasBeenUsed) byId("explorer").focus({ preventScroll: true });
}

function connectKeys(explorer) {
  const actions = {
    " ": () => explorer.togglePlay(),
    ArrowLeft: (event) => explorer.step(event.shiftKey ? -MANY_STEPS : -1),
    ArrowRight: (event) => explorer.step(event.shiftKey ? MANY_STEPS : 1),
    Home: () => explorer.moveTo(explorer.start),
    End: () => explorer.moveTo(explorer.end),
    "+": () => explorer.zoomBy(ZOOM),
    "=": () => explorer.zoomBy(ZOOM),
    "-": () => explorer.zoomBy(1 / ZOOM),
    0: () => explorer.zoomTo(0, explorer.length),
    Escape: () => explorer.select(null),
  };
  byId("explorer").addEventListener("focusin", () => (hasBeenUsed = true));
  byId("explorer").onkeydown = (event) => {
    const isTheControls =
      event.target.matches(event.key === " " ? "select, button, [type=checkbox]" : "select") && event.key !== "Escape";
    if (!actions[event.key] || isTheControls || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    actions[event.key](event);
  };
}

function followWidth(explorer) {
  const panes = byId("ex-panes");
  let width = panes.clientWidth;
  new ResizeObserver(() => {
    if (matchMedia("print").matches || !panes.clientWidth) return;
    panes.style.setProperty("--width", `${panes.clientWidth}px`);
    const toFitHeight = Math.max(LEAST_PRINT_SCALE, PAPER_HEIGHT / panes.clientHeight);
    panes.style.setProperty("--zoom", Math.min(1, PAPER_WIDTH / panes.clientWidth, toFitHeight));
    if (panes.clientWidth !== width) requestAnimationFrame(() => explorer.drawMaps());
    width = panes.clientWidth;
  }).observe(panes);
}

export function connectControls(explorer) {
  for (const connect of [connectTime, connectSelection, connectKeys, followWidth]) connect(explorer);
}
