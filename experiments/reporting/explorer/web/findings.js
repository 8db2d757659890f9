// Takes the reader from a finding, anywhere in the page, to its run, its place and its time.

import { say, showChosenRuns } from "./controls.js";
import { button, byId } from "./elements.js";
import { focusOf, worstMoment } from "./focus.js";
import { highest } from "./numbers.js";
import { meanOf, peakOf } from "./run.js";

/** Returns the nodes that a sentence names, apart from words in quotes, which are names of traffic. */
function nodesNamed(run, sentence) {
  const text = sentence.replace(/"[^"]*"/g, ""),
    isNode = (word) => run.nodeNames.has(word);
  const link = [...text.matchAll(/(?=(?<![\w-])([\w-]+) (?:→|to) ([\w-]+))/g)].find(([, a, b]) =>
    run.ports.some((port) => port.node === a && port.peer === b),
  );
  return link ? link.slice(1) : (text.match(/[\w-]+/g) ?? []).filter(isNode).slice(0, 1);
}

/** Returns the link that the first two nodes stand for, or else the first node. */
function selectionAt(run, [node, peer]) {
  const between = run.ports.filter((link) => link.node === node && link.peer === peer);
  const [link] = [...highest(between, (each) => peakOf(each.queue) + meanOf(each.load), 1), ...between];
  if (link && !link.missing) return { kind: "link", name: link.name };
  const ofGroups = peer && run.grouped({ node, peer });
  if (ofGroups || link) return { kind: "link", name: (ofGroups || link).name };
  if (run.links.some((each) => each.node === node)) return { kind: "node", name: node };
  return run.groupOf.has(node) ? { kind: "node", name: run.groupOf.get(node) } : null;
}

async function openRun(explorer, option) {
  byId("explorer").scrollIntoView();
  byId("explorer").focus({ preventScroll: true });
  const [first, beside] = [byId("ex-run"), byId("ex-beside")];
  if (option.value !== beside.value) first.value = option.value;
  await showChosenRuns(explorer);
  return explorer.runs[option.value === first.value ? 0 : 1];
}

async function jump(explorer, option, { place, time }, sentence) {
  const run = await openRun(explorer, option);
  const nodes = place ? place.split(" ") : nodesNamed(run, sentence),
    selection = selectionAt(run, nodes);
  const event = run.events.find(({ where }) => where.length && where.every((node) => nodes.includes(node)));
  if (explorer.isPlaying) explorer.togglePlay();
  await explorer.select(selection);
  explorer.moveTo(
    time ? Number(time) : (event?.time ?? worstMoment(run, focusOf(run, selection, explorer.isGrouped(run)))),
  );
  say(sentence);
}

export function connectFindings(explorer) {
  const options = [...byId("ex-run").options];
  for (const finding of document.querySelectorAll("[data-run][data-place]")) {
    const option = options.find((each) => each.value === finding.dataset.run),
      sentence = finding.textContent.trim();
    if (!option) continue;
    const shows = button(null, "Show");
    Object.assign(shows, { className: "ex-jump", title: "Show this in the explorer" });
    finding.append(shows);
    finding.classList.add("ex-finding");
    finding.onclick = (event) => {
      const isSelectingText = event.target !== shows && !getSelection().isCollapsed;
      if (!isSelectingText) jump(explorer, option, finding.dataset, sentence);
    };
  }
}

/** Opens the run that the page's address names after `#explore=`, as a link from a run's own page does. */
export async function followAddress(explorer) {
  const folder = new URLSearchParams(location.hash.slice(1)).get("explore");
  if (folder === null) return;
  const option = [...byId("ex-run").options].find((each) => each.dataset.folder === folder);
  if (option) return openRun(explorer, option);
  byId("explorer").scrollIntoView();
  say(`This page does not hold ${folder}. "fabriclab report" on that folder makes one that does.`);
}
