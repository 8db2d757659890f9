// The map of a run's fabric at the cursor. Each half of a link shows what the node at that end sends.

import { DROP, PAUSE, loadColour } from "./colours.js";
import { html, setAttributes, svg } from "./elements.js";
import { clamp, figure, sum, whole } from "./numbers.js";
import { SENDING_FILL, SLOWED_FILL, dropSign, mapKey, markSign, pauseSign, queueSign } from "./signs.js";

const HOST_HEIGHT = 30;
const SWITCH_HEIGHT = 20;
const LETTER_WIDTH = 6;
const LEAST_QUEUE = 0.02; // of the scale; a shorter queue gets no sign

export class FabricMap {
  constructor(explorer) {
    this.explorer = explorer;
    this.picture = svg("svg", {
      role: "img",
      "aria-label": "The fabric at the cursor. The list Show selects its links, nodes and flows.",
    });
    this.key = html("div", { class: "ex-key" });
    this.element = html("div", { class: "ex-map" }, this.picture, this.key);
  }

  draw(run, focus, isGrouped, queueScale) {
    const layout = isGrouped ? run.maps.groups : run.maps.nodes,
      width = this.element.clientWidth || 480;
    const height = layout.isMesh
      ? clamp(width * layout.aspect, 200, 440)
      : clamp((this.explorer.runs.length > 1 ? 88 : 105) * layout.rows, 200, 420);
    const links = (isGrouped ? run.groupLinks : run.ports).filter((link) => link.node !== link.peer);
    Object.assign(this, {
      run,
      width,
      queueScale,
      thickness: clamp(Math.sqrt(110 / links.length), 0.3, isGrouped && !layout.isMesh ? 1.6 : 1),
    });
    const [lit, pauses, loads, hits, nodes, signs] = [0, 1, 2, 3, 4, 5].map(() => svg("g"));
    const captions = layout.captions.map(({ text, x, y }) =>
      svg(
        "text",
        { class: "ex-caption", x: x * width, style: x ? "" : "text-anchor: start", y: (1 - y) * height },
        text,
      ),
    );
    setAttributes(this.picture, { viewBox: `0 0 ${width} ${height}` }).replaceChildren(
      ...captions,
      lit,
      pauses,
      loads,
      hits,
      nodes,
      signs,
    );
    signs.setAttribute("class", "ex-signs");
    // A map's first and last rows lie half a row from its edges, which would be wasted.
    const stretch =
      layout.isMesh || layout.captions.length || layout.rows < 2 ? 1 : (1 - 44 / height) / (1 - 1 / layout.rows);
    const places = new Map(
      layout.nodes.map((node) => [
        node.name,
        { ...node, isHost: node.role === "host", x: node.x * width, y: (0.5 + (0.5 - node.y) * stretch) * height },
      ]),
    );
    const parallel = Map.groupBy(
      links.filter((link) => places.has(link.node) && places.has(link.peer)),
      (link) => `${link.node} ${link.peer}`,
    );
    this.halves = [...parallel.values()].flatMap((own) =>
      own.map((link, number) => this.halfOf(link, places, number - (own.length - 1) / 2, own.length)),
    );
    const path = new Set(isGrouped ? focus.path.map((link) => run.grouped(link)) : focus.path);
    for (const half of this.halves) {
      pauses.append(half.pause);
      loads.append(half.load);
      hits.append(half.hit);
      signs.append(half.signs);
      if (path.has(half.link))
        lit.append(
          svg("line", {
            ...half.whole,
            class: "ex-path",
            "stroke-width": 8 + 9 * this.thickness,
            "data-link": half.link.name,
          }),
        );
    }
    const sent = Map.groupBy(
      links.filter((link) => !link.isNvlink),
      (link) => link.node,
    );
    const flows = Map.groupBy(run.flows, (flow) => (isGrouped ? run.groupOf.get(flow.src) : flow.src));
    this.hosts = [];
    for (const node of places.values())
      nodes.append(this.nodeOf(node, layout, focus, sent.get(node.name) ?? [], flows.get(node.name) ?? []));
    const counts = isGrouped
      ? [html("span", {}, "A box counts its nodes, and a line shows its links' mean load.")]
      : [];
    this.key.replaceChildren(...mapKey(run, isGrouped, `${figure(queueScale / 1000)} kB`), ...counts);
  }

  /** Returns the elements of a link's sending half. Parallel links lie side by side, `place` from their middle. */
  halfOf(link, places, place, parallel) {
    const [near, far] = [places.get(link.node), places.get(link.peer)];
    const [x, farX] = [near.isWide ? far.x : near.x, far.isWide ? near.x : far.x];
    const [across, down] = [farX - x, far.y - near.y],
      length = Math.hypot(across, down) || 1;
    const aside = (place * Math.min(8, 28 / parallel) * (link.node < link.peer ? 1 : -1)) / length;
    const [x1, y1] = [x + aside * down, near.y - aside * across],
      angle = (180 * Math.atan2(down, across)) / Math.PI;
    const ends = { x1, y1, x2: x1 + across / 2, y2: y1 + down / 2 },
      scale = clamp(this.thickness, 0.55, 1);
    const half = { link, angle, tip: svg("title"), whole: { x1, y1, x2: x1 + across, y2: y1 + down } };
    // Links cross at their middles, so on a long one the signs stand nearer to the sender.
    const reach = Math.min(length / 2, Math.max(66, 0.36 * length)),
      [signX, signY] = [x1 + (across * reach) / length, y1 + (down * reach) / length];
    half.room = clamp((reach - 13 - (9 * Math.abs(across)) / length) / scale, 16, 46);
    half.load = svg("line", { ...ends, "data-link": link.name, class: "ex-load" });
    half.pause = svg("line", {
      ...ends,
      "data-link": link.name,
      class: "ex-pause",
      stroke: PAUSE,
      "stroke-opacity": 0.4,
    });
    half.hit = svg(
      "line",
      { ...ends, "data-link": link.name, class: "ex-hit", "stroke-width": 4 + 9 * this.thickness },
      half.tip,
    );
    half.signs = svg("g", {
      "data-link": link.name,
      transform: `translate(${signX} ${signY}) rotate(${angle}) scale(${scale})`,
    });
    half.hit.onclick = () => this.explorer.select({ kind: "link", name: link.name });
    half.hit.onpointerenter = () => (half.tip.textContent = this.describe(link));
    return half;
  }

  nodeOf(node, layout, focus, links, flows) {
    const room = ((layout.isMesh ? 2 : layout.captions.length ? 0.86 : 0.94) * this.width) / node.crowd - 1,
      wanted = LETTER_WIDTH * node.label.length + (node.isHost ? 2 : 8);
    const fits = wanted <= room + 3 || node.isWide;
    const width = node.isWide
      ? 0.86 * this.width
      : clamp(Math.min(room, Math.max(22, wanted)), 1.5, fits ? Infinity : 14);
    const height = node.isHost && !layout.isMesh ? HOST_HEIGHT : fits ? SWITCH_HEIGHT : 12;
    const box = { x: node.x - width / 2, y: node.y - height / 2, width, height, rx: Math.min(3, width / 4) };
    const isSelected =
      focus.selection?.kind === "node" &&
      [focus.selection.name, this.run.groupOf.get(focus.selection.name)].includes(node.name);
    const level = svg("rect", { ...box, class: "ex-level", rx: 0, height: 0 });
    const element = svg(
      "g",
      { class: `ex-node${isSelected ? " ex-selected" : ""}`, "data-node": node.name },
      svg("title", {}, node.name),
      svg("rect", { ...box, fill: node.isHost ? "#fff" : "#e4e9ef" }),
      level,
      svg("rect", { ...box, class: "ex-box", "stroke-width": Math.min(1, width / 8) }),
      ...(fits ? [svg("text", { x: node.x, y: node.y, "font-size": wanted > room ? 9 : 10 }, node.label)] : []),
    );
    element.onclick = () => this.explorer.select({ kind: "node", name: node.name });
    if (node.isHost) this.hosts.push({ box, level, links, flows });
    return element;
  }

  describe(link) {
    const { run } = this,
      { time } = this.explorer;
    if (link.missing) return `${link.name}: not recorded`;
    const what = link.count ? `${whole(link.count)} links` : `${link.gbps} Gb/s`;
    const more = `, queue ${figure(run.depth(link.queue, time) / 1000)} kB, paused ${figure(run.during(link.paused, time) / 10)}%`;
    return `${link.name}, ${what}: load ${figure(run.during(link.load, time) / 10)}%${run.hasPackets ? more : ""}`;
  }

  showTime({ time }) {
    const { run } = this;
    for (const half of this.halves) {
      const { link } = half;
      const state = {
        load: run.during(link.load, time) / 1000,
        paused: run.during(link.paused, time) / 1000,
        queue: Math.round((100 * run.depth(link.queue, time)) / this.queueScale) / 100,
        marks: run.during(link.marks, time) > 0,
        drops: run.during(link.drops, time) + run.during(link.trims, time) > 0,
        isDown: run.isDown(link, time),
      };
      const key = Object.values(state).join();
      if (key !== half.key) this.drawHalf(Object.assign(half, { key }), state);
    }
    for (const { box, level, links, flows } of this.hosts) {
      const height = (box.height * sum(links.map((link) => run.during(link.load, time)))) / (1000 * links.length || 1);
      const isSlowed = flows.some((flow) => run.isSlowed(flow, time)),
        shown = isSlowed ? Math.max(3, height) : height;
      setAttributes(level, {
        y: box.y + box.height - shown,
        height: shown,
        fill: isSlowed ? SLOWED_FILL : SENDING_FILL,
      });
    }
  }

  drawHalf(half, { load, paused, queue, marks, drops, isDown }) {
    const { missing } = half.link,
      head = paused ? 11 : 3;
    setAttributes(half.load, {
      stroke: isDown ? DROP : missing ? "#b4b8bf" : load ? loadColour(load) : "#dcdfe3",
      "stroke-width": this.thickness * (isDown ? 2 : load ? 1.8 + 2.7 * load : 1),
      "stroke-dasharray": isDown ? "3 3" : missing ? "1 3" : "none",
    });
    half.pause.setAttribute("stroke-width", paused ? this.thickness * (8 + 10 * paused) : 0);
    const parts = [
      queue >= LEAST_QUEUE && svg("g", { transform: `translate(${-head})` }, ...queueSign(half.room - head + 3, queue)),
      paused > 0 && pauseSign(-5, half.angle),
      marks && markSign(-head - 5, -9),
      drops && dropSign(-head - 5, 10),
    ];
    half.signs.replaceChildren(...parts.filter(Boolean));
  }
}
