// Takes the reader from a finding, anywhere in the page, to its run, its place and its time.

import { say, showChosenRuns } from "./controls.js";
import { button, byId } from "./elements.js";
import { nodesNamed, selectionAt, timeAt } from "./places.js";

async function openRun(explorer, option) {
  byId("explorer").scrollIntoView();
  byId("explorer").focus({ preventScroll: true });
  const [first, beside] = [byId("ex-run"), byId("ex-beside")];
  if (option.value !== beside.value) first.value = option.value;
  await showChosenRuns(explorer);
  return explorer.runs[option.value === first.value ? 0 : 1];
}

async function jump(explorer, option, { place }, sentence) {
  const run = await openRun(explorer, option);
  const nodes = place ? place.split(" ") : nodesNamed(run, sentence);
  if (explorer.isPlaying) explorer.togglePlay();
  await explorer.select(selectionAt(run, nodes));
  explorer.moveTo(timeAt(run, nodes, sentence, explorer.isGrouped(run)));
  say(sentence);
}

/** Returns a finding's text without the names of its runs, which stand before it in an element of their own. */
function sentenceOf(finding) {
  const texts = [...finding.childNodes].filter((child) => child instanceof Text);
  return texts
    .map((text) => text.data)
    .join("")
    .trim();
}

export function connectFindings(explorer) {
  const options = [...byId("ex-run").options];
  for (const finding of document.querySelectorAll("[data-run][data-place]")) {
    const option = options.find((each) => each.value === finding.dataset.run),
      sentence = sentenceOf(finding);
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
