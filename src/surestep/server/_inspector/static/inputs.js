// The forms that start a run: with new input, on a new thread, or with another context.

import { isUnchanged, run, schemasOf, start } from "./acting.js";
import { isObject, link, linkToList, parseExactly, post, read, readWhole } from "./api.js";
import { h } from "./dom.js";
import { formOrJson, resolved, textControl } from "./fields.js";
import { picture } from "./picture.js";
import { cancel, form, Loaded } from "./widgets.js";

const MASK = '"**********"';

function messageControl(place) {
  const { view, read } = textControl("Message", place);
  return { view, read: () => read() && [{ role: "user", content: read() }] };
}

function inputControl(place, given) {
  const schema = { ...given };
  if (schema.properties?.messages) {
    const messages = { control: messageControl, description: "what the user says" };
    schema.properties = Object.assign({ messages }, schema.properties, { messages });
  }
  const control = formOrJson("Input", { ...place, sendsOnlyChanges: true }, schema);
  function read() {
    const input = control.read() ?? {};
    const known =
      schema.properties && !schema.additionalProperties && Object.keys(schema.properties);
    const unknown = known && isObject(input) && Object.keys(input).find((k) => !known.includes(k));
    if (unknown) throw new Error(`The input has no key "${unknown}". It has ${known.join(", ")}.`);
    if (JSON.stringify(input).includes(MASK)) {
      throw new Error(`${MASK} stands for a secret. Type the real one, or leave it out.`);
    }
    return input;
  }
  return { view: control.view, read };
}

/** It starts out as the context in force. A key that is left blank gets the assistant's value. */
function contextControl(draft, schemas, context) {
  const place = { draft, path: ["context"], initial: context ?? {} };
  return formOrJson("Context", place, { ...schemas.context_schema, required: [] });
}

function runControl(draft, schemas, { context, ...place } = {}) {
  const input = inputControl({ draft, path: ["input"], ...place }, schemas.input_schema);
  const settings = contextControl(draft, schemas, context);
  return {
    view: [
      h("span.hint", {}, "Input"),
      input.view,
      h("details", {}, h("summary", {}, "Context"), settings.view),
    ],
    read: () => ({ input: input.read(), context: settings.read() }),
  };
}

/** Input replaces an object whole, so the form for one starts from what the state has. */
async function objectsInState(view, schema) {
  const step = (await read("steps", { thread: view.id })).steps[0]?.id;
  const reducers = (await view.shapeOf(""))?.reducers ?? [];
  const objects = {};
  for (const [key, part] of Object.entries((step && schema?.properties) ?? {})) {
    if (reducers.includes(key) || !resolved(part, schema).properties) continue;
    try {
      objects[key] = parseExactly(await readWhole({ thread: view.id, step }, ["state", key]));
    } catch (error) {
      if (error.status !== 404) throw error; // Otherwise the key has no value yet.
    }
  }
  return Object.keys(objects).length ? objects : undefined;
}

export async function openInput(view) {
  const schemas = await schemasOf(view.assistant);
  const initial = await objectsInState(view, schemas.input_schema);

  function fields(draft) {
    const hint = view.thread.status === "empty" ? undefined : "unchanged";
    const control = runControl(draft, schemas, { initial, hint, context: view.context });
    return { ...control, view: [control.view, warning(view.thread)] };
  }

  view.openDialog("New input", (close) => {
    const isStillWanted = isUnchanged(view);
    async function Run(given, draft) {
      await run(view, given, isStillWanted);
      draft.replace({});
      close();
    }
    const name = `${view.id} input`;
    return form({ name, fields, actions: { Run }, others: cancel(close), isOff: view.isRunning });
  });
}

/** New input drops whatever the thread was in the middle of. */
function warning({ status, trouble, open_questions: open }) {
  if (open.length) {
    const box = h("input", { type: "checkbox", required: true });
    const text = status === "waiting" ? `: ${trouble}` : ".";
    return h(
      "label.warning",
      { key: open.join() },
      box,
      `Drop what is waiting for an answer${text}`,
    );
  }
  const isMidway = ["failed", "unfinished"].includes(status);
  return isMidway && h("p.hint", {}, "The tasks that have not finished will be dropped.");
}

/** `proceed` is given the context, and starts the run. */
export async function openContext(view, label, proceed) {
  const schemas = await schemasOf(view.assistant);
  view.openDialog(`${label} with another context`, (close) =>
    form({
      fields: (draft) => contextControl(draft, schemas, view.context),
      actions: { [label]: (context = {}) => proceed({ context }).then(close) },
      others: cancel(close),
    }),
  );
}

export class NewThreadView {
  title = "New thread";
  keys = { Escape: () => (location.hash = linkToList()) };

  constructor(about, { graph = about.graphs[0] }) {
    Object.assign(this, { about, graph });
  }

  async check() {
    await read("about");
  }

  async begin(given, draft) {
    // If the run is refused, another try uses the same thread.
    this.id ??= (await post("threads", { metadata: { graph_id: this.graph } })).thread_id;
    await start(this.id, this.graph, given);
    draft.replace({});
    location.hash = link("thread", { id: this.id, pane: "step" });
  }

  bar() {
    return h("span.crumb", {}, "New thread");
  }

  main() {
    const { graph } = this;
    const options = this.about.graphs.map((name) => h("option", {}, name));
    const onChange = (event) => location.replace(link("new", { graph: event.target.value }));
    const choice = h("label", {}, "Graph", h("select", { value: graph, onChange }, options));
    const showForm = (schemas) =>
      h(
        "div",
        { ref: focusFirstField },
        form({
          name: `new ${graph}`,
          fields: (draft) => runControl(draft, schemas),
          actions: { Run: (given, draft) => this.begin(given, draft) },
        }),
      );
    const loadShape = () => read(`shape/${encodeURIComponent(graph)}`);
    return h(
      "div.page.starting",
      {},
      h("div", {}, choice, h(Loaded, { key: graph, load: () => schemasOf(graph), show: showForm })),
      h("div", {}, h(Loaded, { key: graph, load: loadShape, show: (shape) => picture(shape) })),
    );
  }
}

const focusFirstField = (element) => element?.querySelector("textarea, input")?.focus();
