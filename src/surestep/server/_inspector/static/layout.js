// Places a graph's boxes and arrows: in rows, or in one column if the rows would be too wide.

import { nodeName } from "./dom.js";

export const HEIGHT = 26;
const ARROWHEAD = 6;
const WIDEST = 300;
const LONGEST_NAME = 26;
const ROW = 58;
const GAP = 14;
const COLUMN_ROW = 44;
const LANE = 9;

/** A route has its `edge`, its `line` as an SVG path, and the `tip` and `angle` of its arrowhead. */
export function layOut(shape) {
  const rows = rowsOf(shape.nodes, [...shape.edges, ...(shape.order ?? [])]);
  const inRows = layOutInRows(shape, rows);
  return inRows.width <= WIDEST ? inRows : layOutInColumn(shape, rows);
}

function boxFor(name) {
  const label =
    name.length > LONGEST_NAME ? `${name.slice(0, 12)}…${name.slice(-12)}` : nodeName(name);
  return { name, label, width: label.length * 6.8 + 24 };
}

/** Return each node's row: one below all that lead to it, not counting edges that close a cycle. */
function rowsOf(nodes, edges) {
  const targetsOf = Map.groupBy(edges, (edge) => edge.source);
  const [seen, order] = [new Set(), []];
  function visit(name) {
    if (seen.has(name)) return;
    seen.add(name);
    for (const { target } of targetsOf.get(name) ?? []) visit(target);
    order.unshift(name);
  }
  [...nodes.filter((name) => name === "__start__"), ...nodes].forEach(visit);
  const rows = new Map(nodes.map((name) => [name, 0]));
  order.forEach((name, index) => {
    for (const { target } of targetsOf.get(name) ?? []) {
      if (order.indexOf(target) > index)
        rows.set(target, Math.max(rows.get(target), rows.get(name) + 1));
    }
  });
  if (rows.delete("__end__")) rows.set("__end__", Math.max(-1, ...rows.values()) + 1);
  return rows;
}

// In rows

function layOutInRows(shape, rowOf) {
  const rows = [];
  const place = (row, item) => {
    (rows[row] ??= []).push(Object.assign(item, { row, y: row * ROW, above: [] }));
    return item;
  };
  const boxes = new Map([...rowOf].map(([name, row]) => [name, place(row, boxFor(name))]));
  // A long edge gets a narrow place in each row that it crosses, so that it passes between boxes.
  const chains = shape.edges.map((edge) => {
    const [top, bottom] = [boxes.get(edge.source), boxes.get(edge.target)].sort(
      (a, b) => a.row - b.row,
    );
    const chain = [top];
    for (let row = top.row + 1; row < bottom.row; row++) chain.push(place(row, { width: 2 }));
    if (bottom !== top) chain.push(bottom);
    chain.slice(1).forEach((item, index) => item.above.push(chain[index]));
    return { edge, chain };
  });
  const width = Math.max(...rows.map(arrange)) + 48;
  const routes = chains.map(({ edge, chain }) => ({
    edge,
    ...(chain[1] ? curveThrough(chain, edge.target === chain[0].name) : loopAt(chain[0])),
  }));
  const height = (rows.length - 1) * ROW + 2 * HEIGHT;
  return { boxes: [...boxes.values()], routes, left: -width / 2, width, height };
}

/** Put each item near those that lead to it, centre the row, and return its width. */
function arrange(row) {
  const wish = ({ above }) => above.reduce((sum, item) => sum + item.x, 0) / (above.length || 1);
  row.sort((a, b) => wish(a) - wish(b));
  const width = row.reduce((sum, item) => sum + item.width + GAP, -GAP);
  let left = -width / 2;
  for (const item of row) {
    item.x = left + item.width / 2;
    left += item.width + GAP;
  }
  return width;
}

function loopAt({ x, y, width }) {
  const [right, top] = [x + width / 2, y - HEIGHT / 2];
  const line = `M${right} ${y}C${right + 26} ${y} ${right - 4} ${top - 30} ${right - 10} ${top - ARROWHEAD}`;
  return { line, tip: [right - 10, top], angle: 90 };
}

function curveThrough(chain, isUp) {
  const [top, bottom, half] = [chain[0], chain.at(-1), HEIGHT / 2];
  // An edge leaves a box on the side that it is bound for, and one that goes up keeps to the right.
  const port = (box, toward) => {
    const reach = box.width / 2 - 22;
    return box.x + Math.max(-reach, Math.min(reach, (toward.x - box.x) / 4)) + (isUp ? 12 : 0);
  };
  const between = chain.slice(1, -1).flatMap(({ x, y }) => [
    [x, y - half],
    [x, y + half],
  ]);
  const points = [
    [port(top, chain[1]), top.y + half],
    ...between,
    [port(bottom, chain.at(-2)), bottom.y - half],
  ];
  if (isUp) points.reverse();
  const tip = points.pop();
  points.push([tip[0], tip[1] + (isUp ? ARROWHEAD : -ARROWHEAD)]);
  const curves = points.slice(1).map(([x, y], index) => {
    const [fromX, fromY] = points[index];
    const middle = (fromY + y) / 2;
    return `C${fromX} ${middle} ${x} ${middle} ${x} ${y}`;
  });
  return { line: `M${points[0].join(" ")}${curves.join("")}`, tip, angle: isUp ? -90 : 90 };
}

// In a column. Edges that lead down pass on the left, and edges that lead back on the right.

function layOutInColumn(shape, rowOf) {
  const names = [...rowOf.keys()].sort((a, b) => rowOf.get(a) - rowOf.get(b));
  const width = Math.max(...names.map((name) => boxFor(name).width));
  const boxes = names.map((name, index) => ({
    ...boxFor(name),
    width,
    x: 0,
    y: index * COLUMN_ROW,
  }));
  const spans = shape.edges.map((edge) => {
    const [from, to] = [edge.source, edge.target].map((name) => names.indexOf(name) * COLUMN_ROW);
    return { edge, from, to };
  });
  const {
    next = [],
    down = [],
    back = [],
  } = Object.groupBy(spans, ({ from, to }) =>
    to === from + COLUMN_ROW ? "next" : to > from ? "down" : "back",
  );
  // Edges share a lane if they leave one node, or go back to one node.
  const lanes = [giveLanes(down, "from"), giveLanes(back, "to")];
  const [left, right] = lanes.map((count) => width / 2 + (count + 2) * LANE);
  const straight = ({ edge, from, to }) => {
    const line = `M0 ${from + HEIGHT / 2}V${to - HEIGHT / 2 - ARROWHEAD}`;
    return { edge, line, tip: [0, to - HEIGHT / 2], angle: 90 };
  };
  const routes = [
    ...next.map(straight),
    ...down.map((span) => alongside(span, -width / 2)),
    ...back.map((span) => alongside(span, width / 2)),
  ];
  const height = (names.length - 1) * COLUMN_ROW + 2 * HEIGHT;
  return { boxes, routes, left: -left, width: left + right, height };
}

/** Give each span a `lane`, the shortest nearest to the boxes, and return the number of lanes. */
function giveLanes(spans, sharedEnd) {
  const groups = [...Map.groupBy(spans, (span) => span[sharedEnd]).values()].map((members) => {
    const ends = members.flatMap(({ from, to }) => [from, to]);
    return { members, top: Math.min(...ends), bottom: Math.max(...ends) };
  });
  const lanes = [];
  for (const group of groups.sort((a, b) => a.bottom - a.top - (b.bottom - b.top))) {
    const isApart = (other) => other.bottom < group.top || group.bottom < other.top;
    const lane = [...lanes, []].findIndex((taken) => taken.every(isApart));
    (lanes[lane] ??= []).push(group);
    for (const span of group.members) span.lane = lane;
  }
  return lanes.length;
}

/** Return a route that leaves the boxes at `side`, runs along its lane, and comes back. */
function alongside({ edge, from, to, lane }, side) {
  const out = Math.sign(side);
  const [x, start, end] = [side + out * (lane + 2) * LANE, from + 5, to - 5];
  const [inner, bend] = [x - out * 4, Math.sign(end - start) * 4];
  const line =
    `M${side} ${start}H${inner}Q${x} ${start} ${x} ${start + bend}V${end - bend}` +
    `Q${x} ${end} ${inner} ${end}H${side + out * ARROWHEAD}`;
  return { edge, line, tip: [side, end], angle: out < 0 ? 0 : 180 };
}
