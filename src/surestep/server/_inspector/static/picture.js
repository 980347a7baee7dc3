// Draws a graph in rows, from its start down to its end, and marks the path that a run took.

import { h, nodeName, svg } from "./dom.js";

const HEIGHT = 26;
const ROW = 58;
const GAP = 14;
const LONGEST_NAME = 26;
const edgeKey = (source, target) => JSON.stringify([source, target]);

/** Return the shape that steps show, for when the graph itself is not at hand. */
export function shapeSeenIn(entries) {
  const byKey = new Map(entries.map((entry) => [entry.key, entry]));
  const edges = new Map();
  const add = (source, target) => edges.set(edgeKey(source, target), { source, target });
  for (const { names, parent, isLast } of entries.toReversed()) {
    const targets = names.filter((name) => name !== "__start__");
    for (const source of byKey.get(parent)?.names ?? [])
      targets.forEach((target) => add(source, target));
    if (isLast) names.forEach((name) => add(name, "__end__"));
  }
  const nodes = new Set(
    entries.toReversed().flatMap(({ names, isLast }) => (isLast ? [...names, "__end__"] : names)),
  );
  return { nodes: [...nodes], edges: [...edges.values()], findings: [] };
}

/** `path` lists the nodes of each step so far, and the last of them are marked by `statusOf`. */
export function picture(shape, { path = [], statusOf, ends } = {}) {
  if (!shape.nodes.length) return null;
  const { boxes, routes, width, height } = layOut(shape);
  const steps = ends ? [...path, ["__end__"]] : path;
  const visited = new Set(steps.flat());
  const walked = new Set(
    steps
      .slice(1)
      .flatMap((targets, index) =>
        steps[index].flatMap((source) => targets.map((target) => edgeKey(source, target))),
      ),
  );

  function arrow({ edge, points }) {
    const classes = [
      edge.conditional && "conditional",
      walked.has(edgeKey(edge.source, edge.target)) && "walked",
    ];
    const [[x, y], isUp] = [points.at(-1), points.at(-1)[1] < points.at(-2)[1]];
    const base = y + (isUp ? 6 : -6);
    const head = svg("polygon", { points: `${x},${y} ${x - 3.5},${base} ${x + 3.5},${base}` });
    const d =
      edge.source === edge.target ? loop(points) : curve([...points.slice(0, -1), [x, base]]);
    return svg(["g.edge", ...classes.filter(Boolean)].join("."), {}, svg("path", { d }), head);
  }

  function box({ name, label, x, y, width }) {
    const findings = shape.findings.filter((finding) => finding.nodes.includes(name));
    const chosen = path.at(-1)?.includes(name) ? `chosen.${statusOf(name)}` : "";
    return svg(
      `g.node.${visited.has(name) ? "visited" : ""}.${chosen}`,
      { transform: `translate(${x} ${y})`, "data-node": name },
      svg("title", {}, [name, ...findings.map((finding) => finding.message)].join("\n")),
      svg("rect", {
        x: -width / 2,
        y: -HEIGHT / 2,
        width,
        height: HEIGHT,
        rx: nodeName(name) === name ? 6 : HEIGHT / 2,
      }),
      svg("text", {}, label),
      findings.length > 0 &&
        svg(
          "g.finding",
          { transform: `translate(${width / 2} ${-HEIGHT / 2})` },
          svg("circle", { r: 7 }),
          svg("text", {}, "!"),
        ),
    );
  }

  const viewBox = `${-width / 2} ${-HEIGHT} ${width} ${height}`;
  const drawing = svg(
    "svg",
    { viewBox, width, role: "img", "aria-label": "The graph" },
    routes.map(arrow),
    boxes.map(box),
  );
  drawing.style.minWidth = `${width * 0.7}px`;
  const findings = shape.findings.map(({ message }) => h("p.finding", {}, message));
  return [h("div.picture", {}, drawing), findings];
}

function curve([first, ...rest]) {
  const parts = rest.map(([x, y], index) => {
    const [fromX, fromY] = index ? rest[index - 1] : first;
    const middle = (fromY + y) / 2;
    return `C${fromX} ${middle} ${x} ${middle} ${x} ${y}`;
  });
  return `M${first.join(" ")}${parts.join("")}`;
}

const loop = ([[fromX, fromY], [x, y]]) =>
  `M${fromX} ${fromY}C${fromX + 26} ${fromY} ${x + 6} ${y - 30} ${x} ${y - 6}`;

/** Return each node's row: one below all that lead to it, not counting edges that close a cycle. */
function rowsOf({ nodes, edges }) {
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

function layOut(shape) {
  const rows = [];
  const place = (row, item) => {
    (rows[row] ??= []).push(Object.assign(item, { row, y: row * ROW, above: [] }));
    return item;
  };
  const boxes = new Map();
  for (const [name, row] of rowsOf(shape)) {
    const label =
      name.length > LONGEST_NAME ? `${name.slice(0, 12)}…${name.slice(-12)}` : nodeName(name);
    boxes.set(name, place(row, { name, label, width: label.length * 6.8 + 24 }));
  }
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
  const routes = chains.map(({ edge, chain }) => ({ edge, points: pointsOf(edge, chain) }));
  return {
    boxes: [...boxes.values()],
    routes,
    width,
    height: (rows.length - 1) * ROW + 2 * HEIGHT,
  };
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

function pointsOf(edge, chain) {
  const [top, bottom, half] = [chain[0], chain.at(-1), HEIGHT / 2];
  if (top === bottom)
    return [
      [top.x + top.width / 2, top.y],
      [top.x + top.width / 2 - 10, top.y - half],
    ];
  const isUp = edge.target === top.name;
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
  return isUp ? points.reverse() : points;
}
