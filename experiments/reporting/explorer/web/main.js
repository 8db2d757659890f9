// Starts the explorer.

import { connectControls, say, showChosenRuns } from "./controls.js";
import { byId } from "./elements.js";
import { Explorer } from "./explorer.js";
import { connectFindings, followAddress } from "./findings.js";
import { loadBokeh } from "./loading.js";

try {
  await loadBokeh();
  const explorer = new Explorer(byId("ex-panes"));
  connectControls(explorer);
  await showChosenRuns(explorer);
  connectFindings(explorer);
  await followAddress(explorer);
  byId("explorer").dataset.ready = "";
} catch (error) {
  say(`The explorer could not start: ${error.message}. It needs a browser from 2024 or later.`);
  throw error;
}
