// The list of threads. The tab remembers its search and its place, for when one comes back to it.

import { keep, link, read, recall } from "./api.js";
import { Component, h, redraw, time } from "./dom.js";
import { button, failure, loading, notice, pill } from "./widgets.js";

const STATUSES = ["waiting", "failed", "unfinished", "done"];
const PAGE = 40;
const TYPING_PAUSE = 200;

export class ThreadsView {
  title = "Threads";
  threads = [];
  isLoading = true;
  keys = {
    j: () => move(1),
    k: () => move(-1),
    ArrowDown: () => move(1),
    ArrowUp: () => move(-1),
    "/": () => document.querySelector("[type=search]").focus(),
    n: () => document.querySelector("header .primary")?.click(),
  };

  constructor(about, { q = "", status = "", graph = "" }) {
    const [filter, last] = [{ q, status, graph }, recall("list")];
    Object.assign(this, { about, filter, place: { filter, count: PAGE } });
    if (link("", last?.filter) === link("", filter)) this.place = last ?? this.place;
    this.remember({});
  }

  remember(changes) {
    keep("list", Object.assign(this.place, changes));
  }

  close() {
    clearTimeout(this.timer);
    this.turn = null;
  }

  /** One page without a search is kept up to date. Any other list would lose the reader's place. */
  async check() {
    const revision = await read("list_revision");
    if (revision === this.revision) return;
    const isShort = !this.filter.q && this.place.count <= PAGE;
    if (this.revision === undefined || isShort) this.load();
    else this.isStale = true;
    this.revision = revision;
    redraw();
  }

  /** Load until there are `place.count` threads: from the top, or else after those that are shown. */
  async load({ fromTop = true } = {}) {
    const turn = (this.turn = {});
    let [threads, after] = fromTop ? [[], null] : [this.threads, this.after];
    Object.assign(this, { isLoading: true, failure: null, isStale: this.isStale && !fromTop });
    try {
      do {
        const page = await read("threads", { ...this.filter, after });
        if (turn !== this.turn) return;
        [threads, after] = [[...threads, ...page.threads], page.after];
        if (!after || threads.length >= Math.min(this.threads.length, this.place.count)) {
          Object.assign(this, { threads, after });
          redraw();
        }
      } while (after && threads.length < this.place.count);
    } catch (error) {
      if (turn !== this.turn) return;
      this.failure = error;
    }
    Object.assign(this, { isLoading: false, hasLoaded: true });
    redraw();
  }

  showMore() {
    this.remember({ count: this.threads.length + PAGE });
    return this.load({ fromTop: false });
  }

  search(changes, pause = 0) {
    this.close();
    this.filter = { ...this.filter, ...changes };
    this.remember({ filter: this.filter, count: PAGE, top: 0, opened: null });
    history.replaceState(null, "", link("", this.filter));
    this.timer = setTimeout(() => this.load(), pause);
    Object.assign(this, { threads: [], isLoading: true });
    redraw();
  }

  bar() {
    const { name, can_act } = this.about;
    return [
      name && h("span.hint", {}, `${name} · read-only`),
      h("span.spacer"),
      this.isStale && h("span.hint", { role: "status" }, "Threads have changed."),
      this.isStale && button("Refresh", () => this.load()),
      can_act && h("a.button.primary", { href: link("new") }, "New thread"),
    ];
  }

  main() {
    const row = (thread) => threadRow(thread, () => this.remember({ opened: thread.id }));
    const onScroll = (event) => this.remember({ top: event.target.scrollTop });
    const list = h("div.threads", {}, this.threads.map(row));
    return h(
      "div.scrolled",
      { onScroll },
      h("div.page", {}, this.filters(), list, h("div.ending", {}, this.ending())),
      this.hasLoaded && h(BackAtPlace, this.place),
    );
  }

  filters() {
    const { graphs } = this.about;
    const choice = (label, key, options) =>
      h(
        "select",
        {
          value: this.filter[key],
          "aria-label": label,
          onChange: (event) => this.search({ [key]: event.target.value }),
        },
        h("option", { value: "" }, `Any ${key}`),
        options.map((name) => h("option", {}, name)),
      );
    const search = h("input", {
      type: "search",
      value: this.filter.q,
      dir: "auto",
      placeholder: 'Search for words, "a phrase", an id or key=value',
      "aria-label": "Search",
      onInput: (event) => this.search({ q: event.target.value }, TYPING_PAUSE),
      onKeyDown(event) {
        if (!["ArrowDown", "Enter"].includes(event.key)) return;
        event.preventDefault();
        move(1);
      },
    });
    return h(
      "div.filters",
      {},
      search,
      choice("Status", "status", graphs.length ? ["running", ...STATUSES] : STATUSES),
      graphs.length > 1 && choice("Graph", "graph", graphs),
    );
  }

  ending() {
    if (this.failure) return failure(this.failure, () => this.load());
    if (this.after && this.threads.length >= PAGE)
      return button("Show more", () => this.showMore());
    if (this.isLoading) return loading();
    if (this.threads.length) return null;
    if (Object.values(this.filter).some(Boolean)) {
      return notice("No thread matches", "Use fewer words, or choose any status.");
    }
    const advice = this.about.can_act
      ? "Start one with New thread, or from any client of this server."
      : "Run a graph whose checkpointer uses this database.";
    return notice("No threads yet", advice);
  }
}

/** Scrolls to where the list was left, once that much of it has been loaded. */
class BackAtPlace extends Component {
  componentDidMount() {
    const { top = 0, opened } = this.props;
    if (top) document.querySelector(".scrolled").scrollTop = top;
    if (document.activeElement.matches("input, select")) return;
    rows()
      .find((row) => row.dataset.id === opened)
      ?.focus({ preventScroll: true });
  }

  render() {}
}

const rows = () => [...document.querySelectorAll(".thread")];

function move(by) {
  rows()[Math.max(rows().indexOf(document.activeElement) + by, 0)]?.focus();
}

function threadRow(thread, onClick) {
  const match = ({ place, before, text, after }) =>
    h(
      "span.line.match",
      {},
      h("code", {}, place),
      h("bdi", {}, [before, h("mark", {}, [text]), after]),
    );
  return h(
    "a.thread",
    { key: thread.id, href: link("thread", { id: thread.id }), "data-id": thread.id, onClick },
    pill(thread.status),
    h(
      "span.about",
      {},
      h("span.line", {}, thread.preview || h("span.hint", {}, "Nothing to show")),
      thread.trouble && h(`span.line.trouble.${thread.status}`, {}, thread.trouble),
      thread.matches.map(match),
    ),
    h("span.line.graph", {}, thread.graph),
    h("code.line.id", { title: thread.id }, thread.id),
    time(thread.updated_at),
  );
}
