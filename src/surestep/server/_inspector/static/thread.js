// One thread: its timeline, the chosen step, and the graph. It keeps up with the thread by asking
// for its revision, which also notices runs that others make.

import { isActive, runsOf, schemasOf, stop } from "./acting.js";
import { link, linkToList, parseExactly, read } from "./api.js";
import { h, redraw } from "./dom.js";
import { openInput } from "./inputs.js";
import { Live } from "./live.js";
import { pictureOfStep } from "./picture.js";
import { checkNow } from "./polling.js";
import { stepDetail } from "./step.js";
import { Timeline } from "./timeline.js";
import { wholeValue } from "./values.js";
import { button, Dialog, failure, loading, notice, pill, problem } from "./widgets.js";

const PAUSE_WHILE_RUNNING = 300;
const PANES = { steps: "Steps", step: "Step", graph: "Graph" };
const TASKS = 40;

const press = (selector) => () => document.querySelector(selector)?.click();

export class ThreadView {
  runs = [];
  shapes = new Map();
  work = Promise.resolve();
  keys = {
    j: () => this.move(1),
    k: () => this.move(-1),
    o: press(".row[aria-current] ~ .subgraph > .toggle"),
    n: press("[aria-keyshortcuts=n]"),
    e: press("[aria-keyshortcuts=e]"),
    Escape: () => (location.hash = linkToList()),
  };

  constructor(about, params) {
    Object.assign(this, { about, params, id: params.id ?? "", title: params.id });
    this.timeline = new Timeline(this);
    this.live = new Live(this.id, checkNow);
  }

  /** Take up a new URL, if it is this thread's. */
  follow(name, params) {
    if (name !== "thread" || params.id !== this.id) return false;
    this.params = params;
    this.inTurn(() => this.choose());
    return true;
  }

  close() {
    this.isClosed = true;
    this.live.follow(null);
  }

  // Loading

  /** Loads take turns, so that a slow reply never replaces a later one. */
  inTurn(task) {
    const result = this.work.then(task).finally(redraw);
    this.work = result.catch(() => (this.revision = null)); // The next check loads all again.
    return result;
  }

  async check() {
    try {
      const isCurrent =
        this.revision && this.revision === (await read("revision", { thread: this.id }));
      if (!isCurrent) await this.inTurn(() => this.load());
    } catch (error) {
      if (error.status !== 404) throw error;
      Object.assign(this, { missing: error, thread: null, revision: null, shown: null });
      redraw();
    }
    return this.isRunning ? PAUSE_WHILE_RUNNING : undefined;
  }

  async load() {
    // In this order, a thread that is said to have stopped has all its steps listed.
    const thread = await read("thread", { thread: this.id });
    const isAnotherRun = thread.updated_at !== this.thread?.updated_at;
    if (isAnotherRun && this.about.can_act) this.runs = await runsOf(this.id);
    if (isAnotherRun) this.shapes.clear(); // The server may have loaded new code for it.
    if (thread.status !== this.thread?.status) this.loadMetadata();
    if (isAnotherRun && this.runs.length) this.loadDefaults(this.assistantOf(thread));
    await this.timeline.refresh();
    await this.choose(thread);
    Object.assign(this, { revision: thread.revision, missing: null });
    if (!this.isClosed) this.live.follow(this.isRunning ? this.runs.findLast(isActive) : null);
  }

  /** The server reads all the steps for it, so nothing waits for it. */
  async loadMetadata() {
    this.metadata = await read("metadata", { thread: this.id }).then(parseExactly, () => null);
    redraw();
  }

  /** A field of the context that a run leaves out has its default. */
  async loadDefaults(assistant) {
    const schemas = assistant && (await schemasOf(assistant).catch(() => null));
    const fields = Object.entries(schemas?.context_schema?.properties ?? {});
    const defaults = fields.filter(([, field]) => "default" in field);
    this.defaults = Object.fromEntries(defaults.map(([key, field]) => [key, field.default]));
    redraw();
  }

  /** Load the step that the URL names. It is shown together with `thread`, so that they agree. */
  async choose(thread = this.thread, tasks = undefined) {
    if (!thread) return;
    const { ns = "", step, due } = this.params;
    const { timeline } = this;
    const found = await (step
      ? timeline.reveal(ns, step, Boolean(due))
      : timeline.newest(thread.status === "failed"));
    const last = found && this.isChosen(found.entry, found.timeline) ? this.shown : null;
    if (!last) found?.timeline.unfoldTo();
    const shown = found && (await this.detailsOf(found, thread, last, tasks));
    Object.assign(this, { thread, shown });
  }

  async detailsOf({ entry, timeline }, thread, last, tasks = last?.tasks ?? TASKS) {
    const place = { thread: this.id, ns: entry.ns, step: entry.id };
    const shown = { entry, timeline, place, tasks, isPresent: timeline.isPresent(entry) };
    // A step that has finished never changes.
    const kept = !entry.isDue && tasks === last?.tasks && last.step;
    try {
      const [step, shape] = await Promise.all([
        kept || read("step", { ...place, due: entry.isDue, tasks }),
        this.shapeOf(entry.ns, thread),
      ]);
      return { ...shown, step, shape };
    } catch (error) {
      if (last?.step) throw error; // What is on the page stays there.
      return { ...shown, error };
    }
  }

  showMoreTasks() {
    return this.inTurn(() => this.choose(this.thread, 3 * this.shown.tasks));
  }

  /** Return the shape that the server's graph declares, or null where there is none to ask. */
  async shapeOf(ns, thread = this.thread) {
    const assistant = this.assistantOf(thread);
    if (assistant && !this.shapes.has(ns)) {
      const route = `shape/${encodeURIComponent(assistant)}`;
      this.shapes.set(ns, await read(route, { ns }).catch(() => null));
    }
    return this.shapes.get(ns) ?? null;
  }

  /** After starting a run, go to where it will show. */
  async watch() {
    this.params = { id: this.id, pane: "step" };
    if (!this.isClosed) location.hash = link("thread", this.params);
    await checkNow();
  }

  move(by) {
    return this.inTurn(async () => {
      const rows = this.timeline.rows();
      const next =
        rows[rows.findIndex(({ entry, timeline }) => this.isChosen(entry, timeline)) + by];
      if (!next) return by > 0 && this.timeline.hasMore && this.timeline.loadOlder();
      // Walking through steps leaves one entry in the browser's history, and stays in its pane.
      this.params = { ...this.paramsOf(next.entry), pane: this.pane };
      history.replaceState(null, "", link("thread", this.params));
      this.movesFocus = true;
      await this.choose();
    });
  }

  // What it knows

  paramsOf(entry) {
    return { id: this.id, ns: entry.ns, step: entry.id, due: entry.isDue && 1 };
  }

  isChosen(entry, timeline) {
    return this.shown?.timeline === timeline && this.shown.entry.key === entry.key;
  }

  get pane() {
    return this.params.pane ?? (this.params.step ? "step" : "steps");
  }

  get isRunning() {
    return this.thread?.status === "running";
  }

  assistantOf({ graph, assistant }) {
    return this.about.graphs.includes(graph) ? (assistant ?? graph) : null;
  }

  get assistant() {
    return this.assistantOf(this.thread);
  }

  get canAct() {
    return this.about.can_act && this.assistant !== null;
  }

  get context() {
    return this.runs[0]?.kwargs.context;
  }

  statusOf(entry, timeline) {
    const isUnderWay = this.isRunning && entry.isDue && timeline.isPresent(entry);
    return isUnderWay && (!entry.ns || entry.status !== "done") ? "running" : entry.status;
  }

  // Showing

  /** Preact calls it with a row of the timeline, when that row becomes the chosen one. */
  bringIntoSight = (row) => {
    if (!row) return;
    if (this.movesFocus) row.focus({ preventScroll: true });
    this.movesFocus = false;
    row.scrollIntoView({ block: "nearest" });
  };

  openDialog(title, content) {
    const onClose = () => {
      this.dialog = null;
      redraw();
    };
    this.dialog = { title, content, onClose };
  }

  bar() {
    const { thread } = this;
    const newInput = { "aria-keyshortcuts": "n", isOff: this.isRunning };
    return [
      h("code.line.crumb", { title: this.id }, this.id),
      thread && [
        pill(thread.status),
        h("span.hint.line.graph", {}, thread.graph),
        h("span.spacer"),
        this.isRunning &&
          this.about.can_act &&
          button("Stop", () => stop(this), "", { acts: true }),
        this.canAct && button("New input", () => openInput(this), "primary", newInput),
      ],
    ];
  }

  main() {
    if (this.missing)
      return notice(this.missing.message, "Check its id, or find it under Threads.");
    if (!this.thread) return loading();
    const tab = ([pane, label]) => {
      const href = link("thread", { ...this.params, pane });
      return h(`a.${pane}`, { href, "aria-current": pane === this.pane ? "page" : null }, label);
    };
    const onKeyDown = (event) => {
      const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (!by) return;
      event.preventDefault();
      this.move(by);
    };
    return h(
      "div.panes",
      { "data-pane": this.pane },
      h("nav.tabs", { "aria-label": "Panes" }, Object.entries(PANES).map(tab)),
      h("nav.pane.steps", { "aria-label": "Steps", onKeyDown }, this.timeline.render()),
      h("section.pane.step", { "aria-label": "Step" }, this.detail()),
      h("aside.pane.graph", { "aria-label": "Graph" }, this.sidebar()),
      this.live.render(),
      this.dialog && h(Dialog, { ...this.dialog }),
    );
  }

  detail() {
    const { shown, thread } = this;
    const isRunsOwn = thread.status === "failed" && this.timeline.entries[0]?.status !== "failed";
    let content = notice("Nothing has run yet", "Its steps will appear here.");
    if (shown?.error) content = failure(shown.error, () => this.inTurn(() => this.choose()));
    else if (shown) content = stepDetail(this, shown);
    else if (this.params.step) content = notice("No such step", "It may have been pruned.");
    const banner = isRunsOwn && problem({ message: `The last run failed. ${thread.trouble}` });
    return h("div.detail", {}, banner, content);
  }

  sidebar() {
    const facts = (title, value) =>
      Object.keys(value ?? {}).length > 0 &&
      h("section", { "aria-label": title }, h("h2", {}, title), wholeValue(value));
    const key = (name) => h("kbd", {}, name);
    return [
      this.shown?.step &&
        pictureOfStep(this.shown, this.statusOf(this.shown.entry, this.shown.timeline)),
      facts("Context of the last run", { ...this.defaults, ...this.context }),
      facts("Metadata", this.metadata),
      h("span.spacer"),
      h(
        "p.hint.keys",
        {},
        key("j"),
        key("k"),
        " steps ",
        key("o"),
        " subgraph ",
        key("esc"),
        " list",
      ),
    ];
  }
}
