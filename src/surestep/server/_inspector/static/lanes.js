// The lines beside a timeline, which join each step to the one before it on its branch.

import { h } from "./dom.js";

const LANE = 12;
const DOT = 17; // How far below the top of its row a dot lies.
const MAX_LANES = 6;

export function widthOf(lanes) {
  return Math.min(Math.max(1, ...lanes.map((lane) => lane.count)), MAX_LANES) * LANE;
}

/** Give each entry a lane. A lane is kept free for the parent that its last entry awaits. */
export function lanesOf(entries) {
  const awaited = [];
  return entries.map(({ key, parent }) => {
    const taken = [...awaited.keys()].filter((lane) => awaited[lane]);
    const arriving = taken.filter((lane) => awaited[lane] === key);
    const own = arriving[0] ?? [...awaited, null].findIndex((one) => !one);
    for (const lane of arriving) awaited[lane] = null;
    awaited[own] = parent;
    const passing = taken.filter((lane) => !arriving.includes(lane));
    return { own, arriving, passing, goesOn: Boolean(parent), count: awaited.length };
  });
}

export function drawLanes({ own, arriving, passing, goesOn }, status) {
  const x = (lane) => (Math.min(lane, MAX_LANES - 1) + 0.5) * LANE;
  const down = (lane, y1) => h("line", { x1: x(lane), x2: x(lane), y1, y2: "100%" });
  return h(
    "svg.lanes",
    { "aria-hidden": "true" },
    passing.map((lane) => down(lane, 0)),
    arriving.map((lane) => h("path", { d: `M${x(lane)} 0Q${x(lane)} ${DOT} ${x(own)} ${DOT}` })),
    goesOn && down(own, DOT),
    h(`circle.${status}`, { cx: x(own), cy: DOT, r: 3.5 }),
  );
}
