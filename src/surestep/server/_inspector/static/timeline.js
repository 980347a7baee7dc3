// The steps of one namespace, newest first, with branches in lanes and subgraphs inside.
//
// An entry is a checkpoint, named for the tasks that made it. Tasks that are due and have not
// finished get an entry of their own above it, since that is where errors and questions lie.

import { link, read } from "./api.js";
import { button, duration, fill, h, nodeName, notice, pill, svg } from "./dom.js";

const LANE = 12;
const DOT = 17; // How far below the top of its row a dot lies.
const MAX_LANES = 6;
const MAX_SUBGRAPHS = 5;
const SOURCES = { input: "input", fork: "went back", update: "edit" };

/** The least text that sorts after an id, for a bound that includes it. */
const including = (id) => `${id}~`;

export class Timeline {
  /** `view` gives the thread's id, its status, and the entry that is chosen. */
  constructor(view, call = null) {
    Object.assign(this, { view, call, ns: call?.ns ?? "", steps: [], entries: [] });
    this.inner = new Map();
    this.unfolded = new Set();
    this.start = null; // Where the list begins, if not at the newest step.
    this.element = h("div.timeline");
  }

  page(before) {
    return read("steps", { thread: this.view.id, ns: this.ns, before, since: this.call?.oldest });
  }

  /** Read the first page again, and keep the older steps if it still reaches them. */
  async refresh() {
    const first = this.start ?? this.call?.newest;
    const { steps, has_more } = await this.page(first && including(first));
    const joint = has_more ? this.steps.findIndex((step) => step.id === steps.at(-1).id) : -1;
    if (joint < 0) this.setSteps(steps, has_more);
    else this.setSteps([...steps, ...this.steps.slice(joint + 1)], this.hasMore);
    for (const call of this.entries.flatMap((entry) => entry.subgraphs)) {
      const inner = this.inner.get(keyOf(call));
      if (inner) await Object.assign(inner, { call }).refresh();
    }
  }

  async loadOlder() {
    const { steps, has_more } = await this.page(this.steps.at(-1).id);
    this.setSteps([...this.steps, ...steps], has_more);
    this.render();
  }

  async startAt(id) {
    Object.assign(this, { start: id, steps: [] });
    await this.refresh();
  }

  setSteps(steps, hasMore) {
    Object.assign(this, { steps, hasMore, entries: entriesOf(steps, this.ns, !this.start) });
  }

  async open(call) {
    const inner = new Timeline(this.view, call);
    await inner.refresh();
    this.inner.set(keyOf(call), inner);
  }

  /** Load and open whatever lies on the way to a step, and return its entry and its timeline. */
  async reveal(ns, id, isDue) {
    const holds = (call) =>
      call.ns === ns ? call.oldest <= id && id <= call.newest : ns.startsWith(`${call.ns}|`);
    const calls = () => this.entries.flatMap((entry) => entry.subgraphs).filter(holds);
    const matches = () => this.entries.filter((entry) => entry.id === id);
    if (!(ns === this.ns ? matches() : calls()).length) await this.startAt(id);
    if (ns === this.ns) {
      const entry = matches().find((one) => one.isDue === isDue) ?? matches()[0];
      return entry && { entry, timeline: this };
    }
    for (const call of calls()) {
      if (!this.inner.has(keyOf(call))) await this.open(call);
      const found = await this.inner.get(keyOf(call)).reveal(ns, id, isDue);
      if (found) return found;
    }
  }

  /** Return the entries that led to one in the same run, oldest first, and then that one. */
  pathTo(entry) {
    const byKey = new Map(this.entries.map((one) => [one.key, one]));
    const path = [];
    for (let at = entry; at; at = at.names.includes("__start__") ? null : byKey.get(at.parent)) {
      path.unshift(at);
    }
    return path;
  }

  render() {
    const lanes = lanesOf(this.entries);
    const width = Math.min(Math.max(1, ...lanes.map((lane) => lane.count)), MAX_LANES) * LANE;
    this.element.style.setProperty("--lanes", `${width}px`);
    const toNewest = async () => {
      await this.startAt(null);
      location.hash = link("thread", { id: this.view.id });
    };
    return fill(
      this.element,
      this.start && button("Jump to the newest step", toNewest, "quiet.wide"),
      h(
        "ol",
        {},
        this.entries.map((entry, index) => this.item(entry, lanes[index])),
      ),
      this.hasMore && button("Show older steps", () => this.loadOlder(), "quiet.wide.older"),
      !this.entries.length && notice("No steps", "Nothing has run here yet."),
    );
  }

  item(entry, lane) {
    const status = this.view.statusOf(entry);
    const href = link("thread", {
      id: this.view.id,
      ns: this.ns,
      step: entry.id,
      due: entry.isDue && 1,
    });
    const isChosen = this.view.chosen?.key === entry.key;
    const row = h(
      entry.text || entry.isDue ? "a.row" : "a.row.idle",
      { href, "aria-current": isChosen && "step", tabindex: isChosen ? null : -1 },
      h(
        "span.heading",
        {},
        h("strong.line", {}, entry.title),
        entry.isDue ? pill(status) : entry.toolFailed && h("span.pill.failed", {}, "tool error"),
        h("span.spacer"),
        h("span.hint", {}, duration(entry.seconds)),
        h("span.number", {}, entry.number),
      ),
      entry.text ? h(`span.line.text.${entry.isDue ? status : ""}`, {}, entry.text) : null,
    );
    const calls = this.subgraphs(entry);
    return h("li", {}, drawLanes(lane, entry.toolFailed ? "failed" : status), row, calls);
  }

  /** Of many, the first few are listed, which are those that failed or wait. */
  subgraphs({ key, subgraphs }) {
    const isListed = (call, index) =>
      index < MAX_SUBGRAPHS || this.unfolded.has(key) || this.inner.has(keyOf(call));
    const listed = subgraphs.filter(isListed).map((call) => this.subgraph(call));
    const left = subgraphs.length - listed.length;
    const unfold = () => {
      this.unfolded.add(key);
      this.render();
    };
    return [listed, left > 0 && h("div.subgraph", {}, button(`${left} more`, unfold, "link"))];
  }

  subgraph(call) {
    const key = keyOf(call);
    const inner = this.inner.get(key);
    const toggle = async () => {
      if (!this.inner.delete(key)) await this.open(call);
      this.render();
      [...this.element.querySelectorAll(".toggle")].find((one) => one.value === key)?.focus();
    };
    const attributes = { "aria-expanded": String(Boolean(inner)), value: key };
    return h(
      "div.subgraph",
      {},
      button(`inside ${call.name}`, toggle, "toggle", attributes),
      ["failed", "waiting"].includes(call.status) && pill(call.status),
      inner?.render(),
    );
  }
}

const keyOf = (call) => `${call.ns} ${call.oldest}`;

function entriesOf(steps, ns, startsAtNewest) {
  // An input that has been taken says nothing that the step which took it does not.
  const taken = steps.filter((step) => step.source === "input" && !step.due.is_unfinished);
  const parents = new Set(steps.map((step) => step.parent_id));
  const folded = new Map(
    taken.filter((step) => parents.has(step.id)).map((step) => [step.id, step.parent_id]),
  );
  const key = (id) => id && `${ns} ${id}`;
  return steps.flatMap((step, index) => {
    if (folded.has(step.id)) return [];
    const { due } = step;
    const isNewest = startsAtNewest && index === 0;
    const shared = { ns, id: step.id, isNewest };
    const title = nodeName(step.title);
    const made = {
      ...shared,
      key: key(step.id),
      parent: key(folded.has(step.parent_id) ? folded.get(step.parent_id) : step.parent_id),
      isDue: false,
      status: "done",
      number: step.number,
      title:
        step.source === "update" && title
          ? `edit as ${title}`
          : (SOURCES[step.source] ?? (title || "step")),
      text: step.status === "sealed" ? "sealed" : step.changed,
      names: step.ran,
      isLast: step.status === "done",
      seconds: step.seconds,
      toolFailed: step.tool_failed,
      subgraphs: step.subgraphs,
    };
    // Tasks that have all finished, and yet made no checkpoint, could not be merged.
    if (!(due.is_unfinished || (isNewest && due.names.length))) return [made];
    const pending = {
      ...shared,
      key: `${made.key} due`,
      parent: made.key,
      isDue: true,
      status: step.status,
      number: step.number + 1,
      title: nodeName(due.title),
      text: due.trouble,
      names: due.names,
      statuses: new Map(due.statuses),
      seconds: null,
      subgraphs: due.subgraphs,
    };
    return [pending, made];
  });
}

/** Give each entry a lane. A lane is kept free for the parent that its last entry awaits. */
function lanesOf(entries) {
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

function drawLanes({ own, arriving, passing, goesOn }, status) {
  const x = (lane) => (Math.min(lane, MAX_LANES - 1) + 0.5) * LANE;
  const down = (lane, y1) => svg("line", { x1: x(lane), x2: x(lane), y1, y2: "100%" });
  return svg(
    "svg.lanes",
    { "aria-hidden": "true" },
    passing.map((lane) => down(lane, 0)),
    arriving.map((lane) => svg("path", { d: `M${x(lane)} 0Q${x(lane)} ${DOT} ${x(own)} ${DOT}` })),
    goesOn && down(own, DOT),
    svg(`circle.${status}`, { cx: x(own), cy: DOT, r: 3.5 }),
  );
}
