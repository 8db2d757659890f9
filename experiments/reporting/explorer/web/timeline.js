// The panel of a training job: each GPU's compute and waits, over the transfers that go on meanwhile.

const PARTS = {
  compute: "#0072b2",
  forward: "#0072b2",
  backward: "#56b4e9",
  recompute: "#a6d5f2",
  bubble: "#dddddd",
  tensor: "#d55e00",
  context: "#332288",
  expert: "#cc79a7",
  pipeline: "#e69f00",
  data: "#009e73",
  loading: "#999933",
  checkpoint: "#444444",
};
const OTHER_PART = "#882255";
const MAX_DESCRIBED = 4;

export function timelinePanel({ timeline }) {
  if (!timeline) return { title: "Timeline", about: "(no training job)", rows: [], rowHeight: 15, isWanted: false };
  const { start, end, gpu, onGpu, kind, name, gpus } = timeline,
    colourOf = (part) => PARTS[part] ?? OTHER_PART;
  const hasJobs = new Set(gpus.map(([job]) => job)).size > 1;
  const rows = gpus.map(([job, host, stage]) => ({
    label: `${hasJobs ? `${job} ` : ""}${stage}: ${host}`,
    selects: { kind: "node", name: host },
  }));
  const bars = start.map((left, span) => ({
    left,
    right: end[span],
    top: gpu[span] + (onGpu[span] ? 0.08 : 0.72),
    bottom: gpu[span] + (onGpu[span] ? 0.66 : 0.9),
    fill_color: colourOf(kind[span]),
    line_color: null,
  }));

  function describe(time) {
    const now = new Map();
    for (let span = 0; span < start.length && start[span] <= time; span++) {
      if (onGpu[span] && time < end[span]) now.set(gpu[span], name[span]);
    }
    const parts = [...now].sort((a, b) => a[0] - b[0]).map(([row, what]) => `${gpus[row][1]}: ${what}`);
    return parts.slice(0, MAX_DESCRIBED).join(" · ") + (parts.length > MAX_DESCRIBED ? " · …" : "");
  }

  const keys = [...new Set(kind)].map((part) => ({ label: part, colour: colourOf(part), dash: "area" }));
  const about = "of each stage's GPU, with its transfers beneath";
  return { title: "Timeline", about, rows, rowHeight: 15, bars, keys, describe, isWanted: true };
}
