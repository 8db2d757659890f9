// What each chart shows of a run's focus. A panel is plain data, which chart.js draws.

import { DROP, GREY, MARK, PAUSE, QUEUE } from "./colours.js";
import { figure, largest, sum, whole } from "./numbers.js";
import { peakOf } from "./run.js";
import { timelinePanel } from "./timeline.js";

const MAX_FLOW_LINES = 6; // of more flows, each traffic entry gets one line
const FAR_ABOVE = 3; // a threshold that is this many times the queue's peak is named and not drawn
const COUNTERS = { marks: ["ECN marks", MARK], trims: ["trims", QUEUE], drops: ["drops", DROP] };

const selectLink = (link) => ({ kind: "link", name: link.name });

/** Returns a line that is level during each step. A value that is NaN leaves a gap. */
function steps(run, series, scale) {
  const edges = run.axes[series?.axis] ?? [0, run.end],
    values = series?.values ?? [0];
  return {
    times: values.flatMap((_, step) => [edges[step], edges[step + 1]]),
    values: values.flatMap((value) => [scale * value, scale * value]),
    valueAt: (time) => scale * run.during(series, time) || 0,
  };
}

/** Returns a series with its steps joined until they are `grain` long, since finer ones would be drawn as one area. */
function smoothed(run, { axis, values }, grain) {
  const edges = run.axes[axis],
    count = Math.max(1, Math.round((grain * values.length) / edges.at(-1))),
    name = `${axis} by ${count}`;
  const joined = (run.axes[name] ??= edges.filter((_, edge) => edge % count === 0 || edge === values.length));
  const means = joined.slice(1).map((_, step) => {
    const known = values.slice(step * count, (step + 1) * count).filter(Number.isFinite);
    return sum(known) / known.length;
  });
  return { axis: name, values: means };
}

function queuePanel(run, { queues, selection }, { colourOf }) {
  const lines = queues.map((link) => ({
    label: link.name,
    selects: selectLink(link),
    colour: colourOf(link.name, QUEUE),
    times: run.axes[link.queue?.axis] ?? [0, run.end],
    values: [0, ...(link.queue?.values ?? [0])].map((size) => size / 1000),
    valueAt: (time) => run.depth(link.queue, time) / 1000,
  }));
  const thresholds = Object.entries(queues[0]?.thresholds ?? {}).map(([name, size]) => {
    const isDrawn = size <= FAR_ABOVE * peakOf(queues[0].queue);
    return {
      label: `${name} ${figure(size / 1000)}${isDrawn ? "" : " (far above)"}`,
      colour: name === "XOFF" ? PAUSE : MARK,
      dash: name === "Kmin" ? "dotted" : "dashed",
      width: 1.2,
      ...(isDrawn && { times: [0, run.end], values: [size / 1000, size / 1000] }),
    };
  });
  const about = !lines.length
    ? "(zero in every sample)"
    : selection?.kind === "link"
      ? "of this link"
      : selection
        ? "of the fullest ports here"
        : "of the fullest ports";
  return { title: "Queue depth", about, unit: "kB", lines: [...lines, ...thresholds], isWanted: run.hasPackets };
}

function loadPanel(run, { loads, selection }, { colourOf }) {
  const lines = loads.flatMap((link) => {
    const line = { label: link.name, selects: selectLink(link), colour: colourOf(link.name) };
    if (link.missing) return [{ ...line, label: `${link.name} (not recorded)`, colour: GREY }];
    const busiest = {
      ...steps(run, link.peakLoad, 0.1),
      label: `the busiest of its ${whole(link.count)} links`,
      colour: line.colour,
      dash: "dashed",
    };
    return [{ ...line, ...steps(run, link.load, 0.1) }, ...(link.count > 1 && loads.length === 1 ? [busiest] : [])];
  });
  const about =
    selection?.kind === "link"
      ? "of this link"
      : selection?.kind === "flow"
        ? "of the links on its path"
        : "of the busiest links";
  const isWanted = !run.hasPackets || selection?.kind === "link" || !run.ports.some((link) => link.queue);
  return { title: "Load", about, unit: "%", lines, isWanted };
}

/** Returns the mean of a series over the flows that were alive in each step. */
function meanWhileAlive(run, flows, key) {
  const edges = run.axes.senders;
  const values = edges.slice(1).map((end, step) => {
    const alive = flows.filter((flow) => flow.start < end && flow.end > edges[step]);
    return sum(alive.map((flow) => flow[key]?.values[step] ?? 0)) / alive.length;
  });
  return { axis: "senders", values };
}

function ratePanel(run, focus, { colourOf, grain }) {
  const flows = focus.flows.filter((flow) => flow.watched),
    isEach = flows.length <= MAX_FLOW_LINES;
  const sets = [...Map.groupBy(flows, (flow) => (isEach ? flow.name : flow.traffic))];
  let hasAllowed = false;
  const lines = sets.flatMap(([name, own]) => {
    const selects = own.length === 1 ? { kind: "flow", name: own[0].name } : null,
      colour = colourOf(name);
    const line = { ...steps(run, smoothed(run, meanWhileAlive(run, own, "rate"), grain), 1e-3), colour, selects };
    line.label = own.length === 1 ? own[0].name : `${name} (mean of ${own.length})`;
    if (!own.some((flow) => flow.allowed?.values.some((rate) => rate < 990 * flow.path[0]?.gbps))) return [line];
    hasAllowed = true;
    const allowed = { ...steps(run, meanWhileAlive(run, own, "allowed"), 1e-3), colour, dash: "dashed", width: 1.2 };
    return [line, { ...allowed, label: sets.length === 1 ? "allowed by the controller" : "" }];
  });
  const keys =
    hasAllowed && sets.length > 1 ? [{ label: "allowed by the controller", colour: GREY, dash: "dashed" }] : [];
  const about = flows.length
    ? isEach
      ? "of each queue pair"
      : "of the queue pairs that are sending"
    : "(recorded for no flow here)";
  return { title: "Sending rate", about, unit: "Gb/s", lines, keys, isWanted: true };
}

function windowPanel(run, { flows, selection }, { colourOf }) {
  const own = selection && flows.length <= MAX_FLOW_LINES ? flows.filter((flow) => flow.watched) : [];
  const lines = own.map((flow) => ({
    ...steps(run, meanWhileAlive(run, [flow], "window"), 1e-3),
    label: flow.name,
    colour: colourOf(flow.name),
  }));
  return {
    title: "Window",
    about: "that the controller allows",
    unit: "kB",
    lines,
    isWanted: own.some((flow) => flow.window),
  };
}

function pausePanel(run, { paused, selection }) {
  const bars = paused.flatMap((link, row) => {
    const edges = run.axes[link.paused.axis];
    const bar = (share, step) => ({
      left: edges[step],
      right: edges[step + 1],
      top: row + 0.92 - 0.8 * Math.max(0.15, share / 1000),
      bottom: row + 0.92,
      fill_color: PAUSE,
      line_color: PAUSE,
    });
    return link.paused.values.flatMap((share, step) => (share ? [bar(share, step)] : []));
  });
  const rows = paused.map((link) => ({ label: link.name, selects: selectLink(link) }));
  const about = !rows.length
    ? `(none${selection ? " here" : ""})`
    : `of the most paused ports${selection?.kind === "link" ? " upstream" : ""}`;
  return { title: "Pauses", about, rows, rowHeight: 14, bars, isWanted: run.ports.some((link) => link.paused) };
}

function counterPanel(run, { links, selection }, { grain }) {
  const edges = run.axes.counters;
  const lines = Object.entries(COUNTERS).flatMap(([key, [label, colour]]) => {
    const own = links.filter((link) => link[key]);
    const values = edges
      .slice(1)
      .map((end, step) => sum(own.map((link) => link[key].values[step])) / (end - edges[step]));
    return own.length ? [{ ...steps(run, smoothed(run, { axis: "counters", values }, grain), 1000), label, colour }] : [];
  });
  const about = !run.hasCounters
    ? "(not recorded)"
    : !lines.length
      ? `(none${selection ? " here" : ""})`
      : selection
        ? "at these ports"
        : "at all switches";
  const isWanted = run.ports.some((link) => link.marks || link.trims || link.drops) && !links[0]?.count;
  return { title: "Marks, trims and drops", about, unit: "packets/µs", lines, height: 56, isWanted };
}

/** Beside a run of packets, a run of the flow model has the same charts, and must not seem to have had no queues. */
const ofPackets =
  (panelOf) =>
  (run, ...rest) => ({ ...panelOf(run, ...rest), ...(!run.hasPackets && { about: "(not in the flow model)" }) });

/** The charts from top to bottom. */
export const PANELS = {
  timeline: timelinePanel,
  queue: ofPackets(queuePanel),
  load: loadPanel,
  pauses: ofPackets(pausePanel),
  marks: ofPackets(counterPanel),
  rate: ratePanel,
  window: windowPanel,
};

/** Returns a panel's highest value, or its number of rows. */
export const topOf = (panel) =>
  panel.rows?.length ?? largest(panel.lines.map((line) => largest(line.values?.filter(Number.isFinite) ?? [])));
