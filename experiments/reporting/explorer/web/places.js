// Works out the place and the time that a finding is about.

import { focusOf, worstMoment } from "./focus.js";
import { highest, largest } from "./numbers.js";
import { meanOf, peakOf } from "./run.js";

const LINK = /(?:link|port|queue of|from|at|include) ([\w.-]*\w) (?:→|to) ([\w.-]*\w)/g;
const WORD = /[\w.-]*\w/g;

/** Of some links, returns the one that was most congested, or the first if all were idle. */
function worstOf(links) {
  const score = (link) => peakOf(link.queue) + meanOf(link.paused) + meanOf(link.load);
  return highest(links, score, 1)[0] ?? links[0];
}

/** Returns the two ends of the first link that a sentence names, or else its first node. */
export function nodesNamed(run, sentence) {
  const text = sentence.replace(/"[^"]*"/g, ""); // the names of traffic
  const joins = (link, node, peer) => link.node === node && link.peer === peer;
  for (const [, node, peer] of text.matchAll(LINK)) {
    const isLink = run.maps.nodes ? run.ports.some((link) => joins(link, node, peer)) : run.grouped({ node, peer });
    if (isLink) return [node, peer];
  }
  const [first, second] = new Set(text.match(WORD)?.filter((word) => run.nodeNames.has(word)));
  const link = worstOf(run.ports.filter((each) => joins(each, first, second) || joins(each, second, first)));
  return link ? [link.node, link.peer] : first ? [first] : [];
}

/** Returns the link that two nodes stand for, or else the first node. Without its own series, its group stands in. */
export function selectionAt(run, [node, peer]) {
  const own = worstOf(run.ports.filter((link) => link.node === node && link.peer === peer));
  const link = own && !own.missing ? own : (run.grouped({ node, peer }) ?? own);
  if (link) return { kind: "link", name: link.name };
  const name = run.ports.some((each) => each.node === node) ? node : run.groupOf.get(node);
  return name ? { kind: "node", name } : null;
}

/** Returns the first event at some nodes, or else their worst moment in the life of the traffic that was delayed. */
export function timeAt(run, nodes, sentence, isGrouped) {
  const event = run.events.find(({ where }) => where.length && where.every((node) => nodes.includes(node)));
  if (event) return event.time;
  const delayed = sentence.match(/ added .*? of "(.*?)", which /)?.[1];
  const flows = run.flows.filter((flow) => flow.traffic === delayed);
  const life = flows.length
    ? [Math.min(...flows.map((flow) => flow.start)), largest(flows.map((flow) => flow.end))]
    : [];
  return worstMoment(run, focusOf(run, selectionAt(run, nodes), isGrouped), ...life);
}
