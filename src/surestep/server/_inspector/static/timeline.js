// The steps of one namespace, newest first, with branches in lanes and subgraphs inside.
//
// An entry is a checkpoint, named for the tasks that made it. Tasks that are due and have not
// finished get an entry of their own above it, since that is where errors and questions lie.

import { link, read } from "./api.js";
import { duration, h, nodeName } from "./dom.js";
import { drawLanes, lanesOf, widthOf } from "./lanes.js";
import { button, notice, pill } from "./widgets.js";

const MAX_SUBGRAPHS = 5;
const SOURCES = { input: "input", fork: "went back", update: "edit" };

/** The least text that sorts after an id, for a bound that includes it. */
const including = (id) => `${id}~`;
const isInTrouble = (call) => ["failed", "waiting"].includes(call.status);

export class Timeline {
  steps = [];
  entries = [];
  /** The timelines of the subgraphs that have been looked into, by their calls' keys. */
  inner = new Map();
  /** The keys of the entries that list all their subgraphs. */
  unfolded = new Set();
  /** Where the list begins, if not at the newest step. */
  start = null;

  /** A subgraph's timeline has its `call`, and the `outer` timeline that lists that call. */
  constructor(view, call = null, outer = null) {
    Object.assign(this, { view, call, outer, ns: call?.ns ?? "" });
  }

  // Loading. The view lets only one of these methods run at a time.

  page(before) {
    return read("steps", { thread: this.view.id, ns: this.ns, before, since: this.call?.oldest });
  }

  /** Read the first page again, and keep the older steps if it still reaches them. */
  async refresh(start = this.start) {
    const first = start ?? this.call?.newest;
    const { steps, has_more } = await this.page(first && including(first));
    const joint = has_more ? this.steps.findIndex((step) => step.id === steps.at(-1).id) : -1;
    this.start = start;
    if (joint < 0) this.setSteps(steps, has_more);
    else this.setSteps([...steps, ...this.steps.slice(joint + 1)], this.hasMore);
    for (const call of this.calls()) {
      const inner = this.inner.get(call.key);
      if (inner) await Object.assign(inner, { call }).refresh();
    }
  }

  async loadOlder() {
    const { steps, has_more } = await this.page(this.steps.at(-1).id);
    this.setSteps([...this.steps, ...steps], has_more);
  }

  /** Begin the list a few steps after a checkpoint, which may be a subgraph's. */
  async startAbove(step) {
    const start = await read("above", { thread: this.view.id, ns: this.ns, step });
    await this.refresh(this.call && start >= this.call.newest ? null : start);
  }

  setSteps(steps, hasMore) {
    Object.assign(this, { steps, hasMore, entries: entriesOf(steps, this.ns, !this.start) });
  }

  async inside(call) {
    if (!this.inner.has(call.key)) {
      const inner = new Timeline(this.view, call, this);
      await inner.refresh();
      this.inner.set(call.key, inner);
    }
    return this.inner.get(call.key);
  }

  /** Return the newest entry and its timeline. Of a failure, that is the node that raised. */
  async newest(hasFailed) {
    if (this.start) await this.refresh(null);
    const [entry] = this.entries;
    const failed = entry?.isDue && entry.subgraphs.find((call) => call.status === "failed");
    const deeper = hasFailed && failed && (await (await this.inside(failed)).newest(true));
    return deeper?.entry?.status === "failed" ? deeper : entry && { entry, timeline: this };
  }

  /** Load whatever lies on the way to a step, and return its entry and its timeline. */
  async reveal(ns, id, isDue) {
    const holds = (call) =>
      call.ns === ns ? call.oldest <= id && id <= call.newest : ns.startsWith(`${call.ns}|`);
    const find = async () => {
      if (ns === this.ns) return this.entryAt(id, isDue);
      for (const call of this.calls().filter(holds)) {
        const found = await (await this.inside(call)).reveal(ns, id, isDue);
        if (found) return found;
      }
    };
    return (await find()) ?? this.startAbove(id).then(find);
  }

  /** Tasks that were due, and have finished since, are found in the step that they made. */
  entryAt(id, isDue) {
    const own = this.entries.filter((entry) => entry.id === id);
    const made = isDue && this.entries.findLast((entry) => entry.parent === own[0]?.key);
    const entry = own.find((one) => one.isDue === isDue) ?? (own[0] && (made || own[0]));
    return entry && { entry, timeline: this };
  }

  // What it knows

  calls() {
    return this.entries.flatMap((entry) => entry.subgraphs);
  }

  /** Open this timeline, and those around it. */
  unfoldTo() {
    this.isOpen = true;
    this.outer?.unfoldTo();
  }

  /** Whether the thread stands at an entry, so that running from it makes no new branch. */
  isPresent(entry) {
    const caller = this.outer?.entries[0];
    const isCalledNow = () =>
      caller.isDue && caller.subgraphs.some((call) => call.key === this.call.key);
    return entry.isNewest && (!this.outer || (isCalledNow() && this.outer.isPresent(caller)));
  }

  /** Return the entries that are shown, each with its timeline, from top to bottom. */
  rows() {
    const within = (call) => this.opened(call)?.rows() ?? [];
    return this.entries.flatMap((entry) => [
      { entry, timeline: this },
      ...entry.subgraphs.flatMap(within),
    ]);
  }

  opened(call) {
    const inner = this.inner.get(call.key);
    return inner?.isOpen ? inner : null;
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

  // Showing

  render() {
    const { view } = this;
    const lanes = lanesOf(this.entries);
    const wide = (label, task) => button(label, () => view.inTurn(task), "quiet.wide");
    const newest = { href: link("thread", { id: view.id }) };
    return h(
      "div.timeline",
      { style: { "--lanes": `${widthOf(lanes)}px` } },
      this.start && !this.outer && h("a.button.quiet.wide", newest, "Jump to the newest step"),
      this.start && wide("Show newer steps", () => this.startAbove(this.start)),
      h(
        "ol",
        {},
        this.entries.map((entry, index) => this.item(entry, lanes[index])),
      ),
      this.hasMore && wide("Show older steps", () => this.loadOlder()),
      !this.entries.length && notice("No steps", "Nothing has run here yet."),
    );
  }

  item(entry, lane) {
    const { view } = this;
    const status = view.statusOf(entry, this);
    const isChosen = view.isChosen(entry, this);
    const attributes = {
      href: link("thread", view.paramsOf(entry)),
      "aria-current": isChosen ? "step" : null,
      tabindex: isChosen ? null : -1,
      ref: isChosen ? view.bringIntoSight : null,
    };
    const row = h(
      entry.text || entry.isDue ? "a.row" : "a.row.idle",
      attributes,
      h(
        "span.heading",
        {},
        h("strong.line", { title: entry.title }, entry.title),
        entry.isDue ? pill(status) : entry.toolFailed && h("span.pill.failed", {}, "tool error"),
        h("span.spacer"),
        h("span.hint", {}, duration(entry.seconds)),
        h("span.number", {}, entry.number),
      ),
      entry.text && h(`span.line.text.${entry.isDue ? status : ""}`, {}, entry.text),
    );
    const lines = drawLanes(lane, entry.toolFailed ? "failed" : status);
    return h("li", { key: entry.key }, lines, row, this.subgraphs(entry));
  }

  /** They stand in the order of their tasks. Of many, those that failed or wait are listed. */
  subgraphs({ key, subgraphs }) {
    const first = new Set([...subgraphs.filter(isInTrouble), ...subgraphs]);
    const few = [...first].slice(0, MAX_SUBGRAPHS);
    const listed = subgraphs.filter(
      (call) => this.unfolded.has(key) || few.includes(call) || this.inner.has(call.key),
    );
    const left = subgraphs.length - listed.length;
    const more = button(`${left} more`, () => this.unfolded.add(key), "link");
    return [listed.map((call) => this.subgraph(call)), left > 0 && h("div.subgraph", {}, more)];
  }

  subgraph(call) {
    const toggle = async () => {
      const inner = await this.inside(call);
      inner.isOpen = !inner.isOpen;
    };
    const inner = this.opened(call);
    const label = [`inside ${call.name}`, call.label].filter(Boolean).join(" · ");
    const attributes = { "aria-expanded": Boolean(inner), title: label };
    return h(
      "div.subgraph",
      { key: call.key },
      button(label, () => this.view.inTurn(toggle), "toggle", attributes),
      isInTrouble(call) && pill(call.status),
      inner?.render(),
    );
  }
}

function entriesOf(steps, ns, startsAtNewest) {
  // An input that has been taken says nothing that the step which took it does not.
  const taken = steps.filter((step) => step.source === "input" && !step.due.has_own_row);
  const parents = new Set(steps.map((step) => step.parent_id));
  const folded = new Map(
    taken.filter((step) => parents.has(step.id)).map((step) => [step.id, step.parent_id]),
  );
  const key = (id) => id && `${ns} ${id}`;
  return steps.flatMap((step, index) => {
    if (folded.has(step.id)) return [];
    const { due } = step;
    const isNewest = startsAtNewest && index === 0;
    const shared = { ns, id: step.id, isNewest, next: due.title };
    const made = {
      ...shared,
      key: key(step.id),
      parent: key(folded.has(step.parent_id) ? folded.get(step.parent_id) : step.parent_id),
      isDue: false,
      isEdit: step.source === "update",
      status: "done",
      number: step.number,
      title: SOURCES[step.source] ?? (nodeName(step.title) || "step"),
      text: step.status === "sealed" ? "sealed" : summaryOf(step),
      names: step.ran,
      edges: step.edges,
      seconds: step.seconds,
      toolFailed: step.tool_failed,
      subgraphs: step.subgraphs,
    };
    // Tasks that have all finished, and yet made no checkpoint, could not be merged.
    if (!(due.has_own_row || (isNewest && due.names.length))) return [made];
    const pending = {
      ...shared,
      key: `${made.key} due`,
      parent: made.key,
      isDue: true,
      status: step.status,
      number: step.number + 1,
      title: nodeName(due.title) || "end",
      text: due.trouble,
      names: due.names,
      edges: [],
      statuses: new Map(due.statuses),
      seconds: null,
      subgraphs: due.subgraphs,
    };
    return [pending, made];
  });
}

const summaryOf = (step) => [step.decided, step.changed].filter(Boolean).join("; ");
