// Draws a graph from its start down to its end, and marks the path that a run took.

import { h, nodeName } from "./dom.js";
import { HEIGHT, layOut } from "./layout.js";

const END = "__end__";
const edgeKey = (source, target) => JSON.stringify([source, target]);

/** Return the heading and the picture for the step that is shown. */
export function pictureOfStep({ entry, timeline, shape: declared }, stepStatus) {
  const shape = declared ? withTakenEdges(declared, timeline) : shapeSeenIn(timeline);
  const path = timeline.pathTo(entry);
  const walked = walkedEdges(path, declared?.edges ?? []);
  const visited = new Set([...path.flatMap(({ names }) => names), ...walked.map(([, to]) => to)]);
  const status = entry.toolFailed ? "failed" : stepStatus;
  const statusOf = (name) => (status !== "running" && entry.statuses?.get(name)) || status;
  const chosen = new Map(entry.names.map((name) => [name, statusOf(name)]));
  const note = "Drawn without the graph's code. It has only the edges that the listed steps prove.";
  return h(
    "section",
    {},
    h("h2", {}, timeline.call ? `Graph of ${timeline.call.name}` : "Graph"),
    picture(shape, { chosen, visited, walked: new Set(walked.map((edge) => edgeKey(...edge))) }),
    !declared && h("p.hint", {}, note),
  );
}

function edgesSeenIn({ entries }) {
  const pairs = entries.toReversed().flatMap((entry) => entry.edges);
  return new Map(pairs.map(([source, target]) => [edgeKey(source, target), { source, target }]));
}

/** A Command, or a router without a path map, may take an edge that the graph does not declare. */
function withTakenEdges(shape, timeline) {
  const taken = edgesSeenIn(timeline);
  for (const { source, target } of shape.edges) taken.delete(edgeKey(source, target));
  const fits = ({ source, target }) => shape.nodes.includes(source) && shape.nodes.includes(target);
  const added = [...taken.values()].filter(fits).map((edge) => ({ ...edge, conditional: true }));
  return { ...shape, edges: [...shape.edges, ...added] };
}

function shapeSeenIn(timeline) {
  const entries = timeline.entries.toReversed();
  const edges = [...edgesSeenIn(timeline).values()];
  const targets = edges.map(({ target }) => target);
  // A node whose edge is not known still belongs below the step before it.
  const byKey = new Map(entries.map((entry) => [entry.key, entry]));
  const order = entries.flatMap(({ names, parent }) =>
    names
      .filter((name) => name !== "__start__" && !targets.includes(name))
      .flatMap((target) => byKey.get(parent)?.names.map((source) => ({ source, target })) ?? []),
  );
  const nodes = new Set([...entries.flatMap(({ names }) => names), ...targets]);
  return { nodes: [...nodes], edges, order, findings: [] };
}

/** Return the edges that lead to the last entry of a path, and on to the end if it is over. */
function walkedEdges(path, declared) {
  // A picture has an edge to the end from any node that declares none, so that proves nothing.
  const plain = declared.filter((edge) => !edge.conditional && edge.target !== END);
  return path.flatMap(({ names, edges }, index) => {
    const own = plain.filter(({ source }) => names.includes(source));
    const later = path.slice(index + 1).filter((entry) => entry.names.length);
    // A join or a deferred node may run many steps later, unless an edit has replaced what was due.
    const reached = path[index + 1]?.isEdit ? later.slice(0, 1) : later;
    const isReached = (name) =>
      (name === END && index === path.length - 1) ||
      reached.some(({ names }) => names.includes(name));
    const candidates = [...edges, ...own.map(({ source, target }) => [source, target])];
    return candidates.filter(([, target]) => isReached(target));
  });
}

/** `chosen` has the status of each node of the chosen step. */
export function picture(shape, { chosen, visited, walked } = {}) {
  if (!shape.nodes.length) return null;
  const { boxes, routes, left, width, height } = layOut(shape);
  const isWalked = ({ edge }) => Boolean(walked?.has(edgeKey(edge.source, edge.target)));

  function arrow(route) {
    const { edge, line, tip, angle } = route;
    const transform = `translate(${tip.join(" ")}) rotate(${angle})`;
    return h(
      `g.edge.${edge.conditional ? "conditional" : ""}.${isWalked(route) ? "walked" : ""}`,
      { "data-edge": `${nodeName(edge.source)} → ${nodeName(edge.target)}` },
      h("path", { d: line }),
      h("polygon", { points: "0,0 -6,-3.5 -6,3.5", transform }),
    );
  }

  function box({ name, label, x, y, width }) {
    const findings = shape.findings.filter((finding) => finding.nodes.includes(name));
    const status = chosen?.has(name) ? `chosen.${chosen.get(name)}` : "";
    const rx = nodeName(name) === name ? 6 : HEIGHT / 2;
    return h(
      `g.node.${visited?.has(name) ? "visited" : ""}.${status}`,
      { key: name, transform: `translate(${x} ${y})`, "data-node": name },
      h("title", {}, [name, ...findings.map((finding) => finding.message)].join("\n")),
      h("rect", { x: -width / 2, y: -HEIGHT / 2, width, height: HEIGHT, rx }),
      h("text", {}, label),
      findings.length > 0 &&
        h(
          "g.finding",
          { transform: `translate(${width / 2} ${-HEIGHT / 2})` },
          h("circle", { r: 7 }),
          h("text", {}, "!"),
        ),
    );
  }

  const drawing = h(
    "svg",
    {
      viewBox: `${left} ${-HEIGHT} ${width} ${height}`,
      width,
      role: "img",
      "aria-label": "The graph",
    },
    routes.toSorted((a, b) => isWalked(a) - isWalked(b)).map(arrow),
    boxes.map(box),
  );
  const findings = shape.findings.map(({ message }) => h("p.finding", {}, message));
  return [h("div.picture", {}, drawing), findings];
}
