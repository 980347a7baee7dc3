// One thread: its timeline, the chosen step, and the graph. It keeps up with the thread by asking
// for its revision, which also notices runs that others make.

import { inputDialog, stop } from "./acting.js";
import { link, read } from "./api.js";
import { button, failure, fill, h, loading, notice, pill, problem } from "./dom.js";
import { Live } from "./live.js";
import { picture, shapeSeenIn } from "./picture.js";
import { stepDetail } from "./step.js";
import { Timeline } from "./timeline.js";

const POLL = { running: 300, resting: 2000 };
const PANES = { steps: "Steps", step: "Step", graph: "Graph" };

export class ThreadView {
  constructor(about, params) {
    Object.assign(this, { about, params, id: params.id ?? "", title: params.id });
    this.timeline = new Timeline(this);
    this.live = new Live(this.id, () => this.check());
    this.shapes = new Map();
    this.forms = new Map();
    this.work = Promise.resolve();
    this.bar = h("div.bar");
    this.trouble = h("div.banner");
    this.detail = h("div.detail");
    this.tabs = h("nav.tabs", { "aria-label": "Panes" });
    this.graph = h("aside.pane.graph", { "aria-label": "Graph" });
    this.panes = h(
      "div.panes",
      {},
      this.tabs,
      h("nav.pane.steps", { "aria-label": "Steps" }, this.timeline.element),
      h(
        "section.pane.step",
        { "aria-label": "Step" },
        this.trouble,
        this.live.element,
        this.detail,
      ),
      this.graph,
    );
    this.main = h("div.whole", {}, loading());
    const press = (key) => () => document.querySelector(`[aria-keyshortcuts="${key}"]`)?.click();
    this.keys = {
      j: () => this.move(1),
      k: () => this.move(-1),
      o: () => this.main.querySelector(".row[aria-current] ~ .subgraph > .toggle")?.click(),
      n: press("n"),
      e: press("e"),
      Escape: () => (location.hash = link("")),
    };
    this.panes.children[1].addEventListener("keydown", (event) => {
      const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (!by) return;
      event.preventDefault();
      this.move(by);
    });
    this.check();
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
    clearTimeout(this.timer);
    this.live.stop();
  }

  /** Loads take turns, so that a slow reply never replaces a later one. */
  inTurn(task) {
    this.work = this.work.then(task).catch((error) => {
      this.revision = null; // The next check loads everything again.
      if (this.panes.isConnected) fill(this.trouble, problem(error));
      else if (error.status === 404)
        fill(this.main, notice(error.message, "Check its id, or find it under Threads."));
      else
        fill(
          this.main,
          failure(error, () => this.check()),
        );
    });
    return this.work;
  }

  async check() {
    await this.inTurn(async () => {
      if (this.isClosed || (document.hidden && this.thread)) return;
      const revision = await read("revision", { thread: this.id });
      if (revision === this.revision) return;
      // In this order, a thread that is said to have stopped has all its steps listed.
      this.thread = await read("thread", { thread: this.id });
      await this.timeline.refresh();
      this.revision = revision;
      this.showThread();
      await this.choose();
    });
    clearTimeout(this.timer);
    if (!this.isClosed)
      this.timer = setTimeout(() => this.check(), POLL[this.isRunning ? "running" : "resting"]);
  }

  /** After starting a run, go to where it will show. */
  async watch() {
    await this.inTurn(() => this.timeline.start && this.timeline.startAt(null));
    location.hash = link("thread", { id: this.id, pane: "step" });
    await this.check();
  }

  get isRunning() {
    return this.thread?.status === "running";
  }

  get assistant() {
    const { graph, metadata } = this.thread;
    return this.about.graphs.includes(graph) ? (metadata.assistant_id ?? graph) : null;
  }

  get canAct() {
    return this.about.can_act && this.assistant !== null && !this.isRunning;
  }

  statusOf(entry) {
    return this.isRunning && entry.isDue && entry.isNewest ? "running" : entry.status;
  }

  showThread() {
    const { status, graph, trouble } = this.thread;
    const halt = () => stop(this.id).then(() => this.check());
    fill(
      this.bar,
      h("code.line.crumb", { title: this.id }, this.id),
      pill(status),
      h("span.hint.line.graph", {}, graph),
      h("span.spacer"),
      this.isRunning && this.about.can_act && button("Stop", halt),
      this.canAct &&
        button("New input", () => inputDialog(this), "primary", { "aria-keyshortcuts": "n" }),
    );
    const isTasksOwn = this.timeline.entries[0]?.status === "failed";
    fill(
      this.trouble,
      status === "failed" && !isTasksOwn && problem({ message: `The last run failed. ${trouble}` }),
    );
    if (this.isRunning && !this.isClosed) this.live.start();
    else this.live.stop();
    if (!this.panes.isConnected) fill(this.main, this.panes);
  }

  async choose() {
    if (!this.thread) return;
    const { ns = "", step, due, pane = step ? "step" : "steps" } = this.params;
    const { timeline } = this;
    if (!step && timeline.start) await timeline.startAt(null);
    const newest = timeline.entries[0] && { entry: timeline.entries[0], timeline };
    const found = step ? await timeline.reveal(ns, step, Boolean(due)) : newest;
    const hasMoved = this.chosen?.key !== found?.entry.key;
    const hadFocus = document.activeElement.matches(".row");
    this.chosen = found?.entry;
    this.showTabs(pane);
    timeline.render();
    const row = timeline.element.querySelector(".row[aria-current]");
    if (hadFocus) row?.focus({ preventScroll: true });
    if (hasMoved) row?.scrollIntoView({ block: "nearest" });
    if (found) return Promise.all([this.showStep(found.entry, hasMoved), this.showGraph(found)]);
    this.shown = null;
    const missing = notice("No such step", "It may have been pruned. Choose another.");
    fill(
      this.detail,
      step ? missing : notice("Nothing has run yet", "Its steps will appear here."),
    );
  }

  showTabs(pane) {
    this.panes.dataset.pane = pane;
    const tab = ([name, label]) => {
      const href = link("thread", { ...this.params, pane: name });
      return h(`a.${name}`, { href, "aria-current": name === pane && "page" }, label);
    };
    fill(this.tabs, Object.entries(PANES).map(tab));
  }

  async showStep(entry, hasMoved) {
    // What has been opened or typed in a step stays, unless the step has changed.
    const shown = JSON.stringify([entry, this.canAct, this.thread.open_questions]);
    if (shown === this.shown) return;
    const place = { thread: this.id, ns: entry.ns, step: entry.id };
    this.detail.setAttribute("aria-busy", "true");
    fill(this.detail, stepDetail(this, entry, place, await read("step", place)));
    this.detail.removeAttribute("aria-busy");
    if (hasMoved && !this.isRunning) this.detail.parentElement.scrollTop = 0;
    this.shown = shown;
  }

  /** Return the shape that the server's graph declares, or null where there is none to ask. */
  async shapeOf(ns) {
    if (!this.assistant) return null;
    if (!this.shapes.has(ns)) {
      const route = `shape/${encodeURIComponent(this.assistant)}`;
      this.shapes.set(ns, await read(route, { ns }).catch(() => null));
    }
    return this.shapes.get(ns);
  }

  async showGraph({ entry, timeline }) {
    const declared = await this.shapeOf(entry.ns);
    const status = entry.toolFailed ? "failed" : this.statusOf(entry);
    const path = timeline
      .pathTo(entry)
      .map((one) => one.names)
      .filter((names) => names.length);
    const statusOf = (name) => (status !== "running" && entry.statuses?.get(name)) || status;
    const ends = !entry.isDue && entry.isLast;
    fill(
      this.graph,
      h("h2", {}, timeline.call ? `Graph of ${timeline.call.name}` : "Graph"),
      picture(declared ?? shapeSeenIn(timeline.entries), { path, statusOf, ends }),
      !declared &&
        h("p.hint", {}, "Drawn from the steps that are listed, without the graph's code."),
      h("span.spacer"),
      h(
        "p.hint.keys",
        {},
        h("kbd", {}, "j"),
        h("kbd", {}, "k"),
        " steps ",
        h("kbd", {}, "o"),
        " subgraph ",
        h("kbd", {}, "esc"),
        " list",
      ),
    );
  }

  move(by) {
    this.inTurn(async () => {
      const rows = [...this.timeline.element.querySelectorAll(".row")];
      const next = rows[rows.findIndex((row) => row.hasAttribute("aria-current")) + by];
      if (!next) return by > 0 && this.timeline.hasMore && this.timeline.loadOlder();
      // Walking through steps leaves one entry in the browser's history, and stays in its pane.
      const params = new URLSearchParams(next.hash.split("?")[1]);
      this.params = { ...Object.fromEntries(params), pane: this.panes.dataset.pane };
      history.replaceState(null, "", link("thread", this.params));
      next.focus({ preventScroll: true });
      await this.choose();
    });
  }
}
