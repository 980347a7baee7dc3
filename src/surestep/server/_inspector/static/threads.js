// The list of threads.

import { link, read } from "./api.js";
import { button, failure, fill, h, loading, notice, pill, time } from "./dom.js";

const STATUSES = ["waiting", "failed", "unfinished", "done"];
const TYPING_PAUSE = 200;

export function threadsView(about, params) {
  const list = h("div.threads");
  const ending = h("div.ending");
  const search = h("input", {
    type: "search",
    value: params.q,
    placeholder: "Search text, ids or key=value",
    "aria-label": "Search",
    oninput: () => reload(TYPING_PAUSE),
    onkeydown: (event) => ["ArrowDown", "Enter"].includes(event.key) && list.firstChild?.focus(),
  });
  const statuses = about.graphs.length ? ["running", ...STATUSES] : STATUSES;
  const status = choice("Status", "Any status", statuses, params.status);
  const graph = choice("Graph", "Any graph", about.graphs, params.graph);
  let filter, timer;

  function choice(label, any, options, chosen) {
    const each = options.map((name) => h("option", { selected: name === chosen }, name));
    const attributes = { "aria-label": label, onchange: () => reload(0) };
    return h("select", attributes, h("option", { value: "" }, any), each);
  }

  function reload(pause) {
    clearTimeout(timer);
    timer = setTimeout(() => {
      filter = { q: search.value.trim(), status: status.value, graph: graph.value };
      history.replaceState(null, "", link("", filter));
      load(filter, 0);
    }, pause);
  }

  async function load(wanted, offset) {
    fill(ending, loading());
    let page;
    try {
      page = await read("threads", { ...wanted, offset });
    } catch (error) {
      return (
        wanted === filter &&
        fill(
          ending,
          failure(error, () => load(wanted, offset)),
        )
      );
    }
    if (wanted !== filter) return;
    if (!offset) fill(list);
    list.append(...page.threads.map(row));
    if (page.offset === null) fill(ending, !list.firstChild && nothingFound());
    else if (page.is_full)
      fill(
        ending,
        button("Show more", () => load(wanted, page.offset)),
      );
    else load(wanted, page.offset);
  }

  function nothingFound() {
    if (Object.values(filter).some(Boolean)) {
      return notice("No thread matches", "Use fewer words, or choose any status.");
    }
    const advice = about.can_act
      ? "Start one with New thread, or from any client of this server."
      : "Run a graph whose checkpointer uses this database, and reload.";
    return notice("No threads yet", advice);
  }

  function move(by) {
    const rows = [...list.children];
    rows[Math.max(rows.indexOf(document.activeElement) + by, 0)]?.focus();
  }

  const create = about.can_act ? h("a.button.primary", { href: link("new") }, "New thread") : null;
  const name = about.name ? h("span.hint", {}, `${about.name} · read-only`) : null;
  const filters = h("div.filters", {}, search, status, about.graphs.length > 1 && graph);
  const [down, up] = [() => move(1), () => move(-1)];
  reload(0);
  return {
    title: "Threads",
    bar: [name, h("span.spacer"), create],
    main: h("div.page", {}, filters, list, ending),
    keys: {
      j: down,
      ArrowDown: down,
      k: up,
      ArrowUp: up,
      "/": () => search.focus(),
      n: () => create?.click(),
    },
    close() {
      clearTimeout(timer);
      filter = null;
    },
  };
}

function row(thread) {
  return h(
    "a.thread",
    { href: link("thread", { id: thread.id }) },
    pill(thread.status),
    h(
      "span.about",
      {},
      h("span.line", {}, thread.preview || h("span.hint", {}, "Nothing to show")),
      thread.trouble ? h(`span.line.trouble.${thread.status}`, {}, thread.trouble) : null,
    ),
    h("span.line.graph", {}, thread.graph),
    h("code.line.id", { title: thread.id }, thread.id),
    time(thread.updated_at),
  );
}
