// Works out which links and flows of a run the charts show, for what the reader has selected.
//
// A selection has a `kind` (link, node or flow) and a `name`, so that it also applies to the run beside.

import { highest } from "./numbers.js";
import { meanOf, peakOf } from "./run.js";

const MAX_LINES = 4;
const MAX_PAUSED = 8;

/** Returns `links` for queues and loads, `pausable` for pauses, `flows` for rates, and the `path` to light up. */
export function focusOf(run, selection, isGrouped) {
  const chosen = selection && FOCUS_BY_KIND[selection.kind](run, selection.name);
  const every = isGrouped && !run.hasPackets ? run.groupLinks : run.ports;
  const all = every.some((link) => link.load && !link.isNvlink) ? every.filter((link) => !link.isNvlink) : every;
  const focus = chosen ?? { links: all, pausable: run.ports, flows: run.flows, path: [] };
  const isFew = Boolean(chosen) && focus.links.length <= 2 * MAX_LINES;
  const paused = highest(focus.pausable, (link) => meanOf(link.paused), MAX_PAUSED);
  return {
    ...focus,
    selection: chosen ? selection : null,
    queues: highest(focus.links, (link) => peakOf(link.queue) || (isFew && focus.links.length === 1), MAX_LINES),
    loads: isFew ? focus.links : highest(focus.links, (link) => meanOf(link.load), MAX_LINES),
    // In the order in which they began, so that one sees them spread.
    paused: paused.sort((a, b) => run.firstReaching(a.paused, 0) - run.firstReaching(b.paused, 0)),
  };
}

const FOCUS_BY_KIND = {
  link(run, name) {
    const link = run.links.find((each) => each.name === name);
    if (!link) return null;
    const isOn = (hop) =>
      link.count ? run.groupOf.get(hop.node) === link.node && run.groupOf.get(hop.peer) === link.peer : hop === link;
    const flows = run.flows.filter((flow) => flow.path.some(isOn));
    // Pauses spread against the flows, and then also against others that share a paused link with them.
    const pausable = new Set([link, ...flows.flatMap((flow) => flow.path.slice(0, flow.path.findIndex(isOn)))]);
    for (const later of pausable) {
      const sharing = later.paused ? run.flows.filter((flow) => flow.path.indexOf(later) > 0) : [];
      for (const flow of sharing) pausable.add(flow.path[flow.path.indexOf(later) - 1]);
    }
    return { links: [link], pausable: [...pausable], flows, path: [link] };
  },

  node(run, name) {
    const own = run.links.filter((link) => link.node === name),
      isIt = (node) => node === name || run.groupOf.get(node) === name;
    if (!run.nodeNames.has(name)) return null;
    const sent = run.flows.filter((flow) => isIt(flow.src)),
      isGroup = own[0]?.count > 0;
    if (sent.length && !isGroup) {
      const path = [...new Set(sent.flatMap((flow) => flow.path))];
      return { links: path, pausable: path, flows: sent, path };
    }
    const arriving = run.links.filter((link) => link.peer === name);
    const flows = run.flows.filter((flow) => flow.path.some((hop) => isIt(hop.node) || isIt(hop.peer)));
    const links = [...new Set([...own, ...arriving])];
    return { links, pausable: links, flows, path: [] };
  },

  flow(run, name) {
    const flow = run.flows.find((each) => each.name === name);
    return flow && { links: flow.path, pausable: flow.path, flows: [flow], path: flow.path };
  },
};

/** Returns when the fullest queue of a focus had filled, or else when its pauses or its load peaked. */
export function worstMoment(run, focus, from = 0, to = Infinity) {
  const series = focus.queues[0]?.queue ?? focus.paused[0]?.paused ?? focus.loads.find((link) => link.load)?.load;
  return series ? run.firstReaching(series, 0.95, from, to) : from;
}
