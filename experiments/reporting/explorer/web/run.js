// One run's data, and its values at a time.
//
// A series has a value for each step of its axis. Queues, windows and allowed rates were read at the step's end, and
// the others cover the step. A series that is zero throughout is absent.

import { countBelow, largest, sum } from "./numbers.js";

export const peakOf = (series) => (series ? (series.peak ??= largest(series.values)) : 0);
export const meanOf = (series) => (series ? (series.mean ??= sum(series.values) / series.values.length) : 0);

export class Run {
  constructor(name, data) {
    Object.assign(this, data, { name });
    for (const flow of this.flows) flow.path = flow.path.map((place) => this.links[place]);
    this.ports = this.links.filter((link) => !link.count);
    this.groupLinks = this.links.filter((link) => link.count);
    this.groupOf = new Map(this.maps.groups?.nodes.flatMap((group) => group.members.map((node) => [node, group.name])));
    this.nodeNames = new Set([...this.groupOf.keys(), ...this.links.map((link) => link.node)]);
    const nodes = Object.values(this.maps)
      .flatMap((map) => map.nodes)
      .filter((node) => node.role === "nvswitch");
    const nvswitches = new Set(nodes.flatMap((node) => [node.name, ...(node.members ?? [])]));
    for (const link of this.links) {
      link.isNvlink = nvswitches.has(link.node) || nvswitches.has(link.peer);
      // A frame counts in the step in which it begins, so a short step can seem more than full.
      for (const load of [link.load, link.peakLoad])
        if (load) load.values = load.values.map((value) => Math.min(value, 1000));
    }
    this.finestAxis = Object.values(this.axes).reduce((a, b) => (b.length > a.length ? b : a));
  }

  /** Returns the value of the step that holds a time, or zero outside the run. */
  during(series, time) {
    return series?.values[countBelow(this.axes[series.axis], time) - 1] ?? 0;
  }

  /** Returns a queue's depth at a time, which between two samples lies on the line that joins them. */
  depth(series, time) {
    if (!series) return 0;
    const edges = this.axes[series.axis],
      step = countBelow(edges, time) - 1;
    if (series.values[step] === undefined) return 0;
    const before = series.values[step - 1] ?? 0,
      share = (time - edges[step]) / (edges[step + 1] - edges[step]);
    return before + share * (series.values[step] - before);
  }

  /** Returns the end of the first step between two times in which a series reached a share of its peak there. */
  firstReaching(series, share, from = 0, to = Infinity) {
    const ends = this.axes[series.axis].slice(1);
    const values = series.values.map((value, step) => (from < ends[step] && ends[step] <= to ? value : 0));
    const least = share * largest(values);
    return ends[values.findIndex((value) => value > 0 && value >= least)] ?? from;
  }

  isDown(link, time) {
    return link.changes?.findLast(([since]) => since <= time)?.[1] ?? false;
  }

  /** Whether its controller holds a flow below nine tenths of its link's rate, or of its largest window. */
  isSlowed(flow, time) {
    if (time <= flow.start || time > flow.end) return false;
    const isBelow = (series, most) => Boolean(series) && this.during(series, time) < 0.9 * most;
    return isBelow(flow.allowed, 1000 * flow.path[0]?.gbps) || isBelow(flow.window, peakOf(flow.window));
  }

  /** Returns a link as the map of groups has it. */
  grouped(link) {
    const [node, peer] = [link.node, link.peer].map((name) => this.groupOf.get(name) ?? name);
    return this.groupLinks.find((each) => each.node === node && each.peer === peer);
  }
}
