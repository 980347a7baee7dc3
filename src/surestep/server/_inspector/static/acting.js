// Starts, answers, edits and stops runs, by the routes that any client of the server uses.

import { link, objectText, post, read, request } from "./api.js";
import { button, failure, fill, h, loading } from "./dom.js";
import { dialog, eitherControl, form, jsonControl, schemaControl, textControl } from "./forms.js";
import { picture } from "./picture.js";

const STREAMING = {
  stream_mode: ["messages-tuple", "updates"],
  stream_subgraphs: true,
  stream_resumable: true,
  multitask_strategy: "reject",
  strict_resume: true,
};

const asText = (object) =>
  Object.entries(object).map(([key, value]) => [key, JSON.stringify(value)]);
const addressOf = (place) => ({ checkpoint_ns: place.ns, checkpoint_id: place.step });
const getJson = async (path) => (await request(`../${path}`)).json();

/** `given` has the run's input or its command, as JSON text. */
function start(thread, assistant, settings, given) {
  const fields = asText({ ...STREAMING, assistant_id: assistant, ...settings });
  return post(`threads/${encodeURIComponent(thread)}/runs`, objectText([...fields, ...Object.entries(given)]));
}

/** Return a thread's newest runs. */
export const runsOf = (thread) => getJson(`threads/${encodeURIComponent(thread)}/runs`);
export const isActive = (run) => ["pending", "running"].includes(run.status);

/** Run as the last run was set up, from `place` or else from where the thread stands. */
export async function run(view, { context, ...given } = {}, place = null) {
  const last = (await runsOf(view.id))[0]?.kwargs;
  const settings = {
    config: { recursion_limit: last?.config.recursion_limit },
    context: { ...last?.context, ...context },
    checkpoint: place && addressOf(place),
  };
  await start(view.id, view.assistant, settings, given);
  await view.watch();
}

export async function stop(thread) {
  for (const { run_id } of (await runsOf(thread)).filter(isActive)) {
    await post(`threads/${encodeURIComponent(thread)}/runs/${run_id}/cancel?wait=1`).catch((error) => {
      if (error.status !== 404) throw error; // Otherwise it has just ended by itself.
    });
  }
}

export function answerForm(view, { id, schema, review }) {
  const send = (text) => {
    if (text === undefined) throw new Error("Give an answer.");
    return run(view, { command: objectText([["resume", objectText([[id, text]])]]) });
  };
  const asJson = ["JSON", () => jsonControl("Answer")];
  const ready = Object.entries(review?.answers ?? {}).map(([label, answer]) => [
    label,
    () => ({ read: () => JSON.stringify(answer) }),
  ]);
  const first = ready.length ? ready : [["Text", () => textControl("Answer")]];
  const control = schema
    ? schemaControl("Answer", schema)
    : eitherControl("answer", [...first, asJson]);
  return form(control.element, "Answer", () => send(control.read()));
}

/** Return the fields for a graph's input and context, and what reads them. */
async function inputFields(assistant) {
  const schemas = await getJson(`assistants/${encodeURIComponent(assistant)}/schemas`);
  // A graph is rarely given its whole state, whatever its schema requires.
  const optional = (schema) => schema && { ...schema, required: [] };
  const schema = optional(schemas.input_schema) ?? {};
  if (schema.properties?.messages) {
    const control = textControl("Message", "", (content) => [{ role: "user", content }]);
    schema.properties = { messages: null, ...schema.properties };
    schema.properties.messages = { control, description: "what the user says" };
  }
  const input = eitherControl("input", [
    ["Form", () => schemaControl("Input", schema)],
    ["JSON", () => jsonControl("Input")],
  ]);
  const settings = optional(schemas.context_schema);
  // A default that was filled in would replace what the assistant or the last run has set.
  for (const property of Object.values(settings?.properties ?? {})) delete property.default;
  const context = settings?.properties && schemaControl("Context", settings);
  const elements = [
    input.element,
    context && h("details", {}, h("summary", {}, "Context"), context.element),
  ];
  const read = () => ({
    input: input.read() ?? "{}",
    context: JSON.parse(context?.read() ?? "{}"),
  });
  return { elements, read };
}

export async function inputDialog(view) {
  const fields = await inputFields(view.assistant);
  dialog("New input", (close, cancel) =>
    form(fields.elements, "Run", () => run(view, fields.read()).then(close), cancel),
  );
}

export function newThreadView(about, { graph = about.graphs[0] }) {
  const [body, drawing] = [h("div", {}, loading()), h("div")];
  const options = about.graphs.map((name) => h("option", { selected: name === graph }, name));
  const onchange = (event) => location.replace(link("new", { graph: event.target.value }));

  async function begin({ input, context }) {
    const id = (await post("threads", JSON.stringify({ metadata: { graph_id: graph } }))).thread_id;
    await start(id, graph, { context }, { input });
    location.hash = link("thread", { id, pane: "step" });
  }

  async function load() {
    try {
      const [fields, shape] = await Promise.all([
        inputFields(graph),
        read(`shape/${encodeURIComponent(graph)}`),
      ]);
      fill(
        body,
        form(fields.elements, "Run", () => begin(fields.read())),
      );
      fill(drawing, picture(shape));
      body.querySelector("textarea, input")?.focus();
    } catch (error) {
      fill(body, failure(error, load));
    }
  }

  load();
  const choice = h("label", {}, "Graph", h("select", { onchange }, options));
  return {
    title: "New thread",
    bar: h("span.crumb", {}, "New thread"),
    main: h("div.page.starting", {}, h("div", {}, choice, body), drawing),
    keys: { Escape: () => (location.hash = link("")) },
  };
}

/** `path`, if given, leads to the key or the message with which the update starts out. */
export async function editDialog(view, place, step, path) {
  const shape = await view.shapeOf(place.ns);
  if (place.ns && !shape) {
    throw new Error("The graph does not declare this subgraph. Edit the step that called it.");
  }
  const reducers = shape?.reducers ?? [];
  const update = jsonControl("Update", path ? await updateFor(place, path, reducers) : "{\n  \n}");
  const names = (shape?.nodes ?? step.writers).filter((name) => name !== "__end__");
  const options = names.map((name) => h("option", { selected: name === step.writers[0] }, name));
  const asNode = h("select", {}, options);
  const advice = "It is applied as if a node had returned it, and the steps so far are kept.";
  const merging = reducers.length ? ` A reducer merges ${reducers.join(", ")}.` : "";

  async function save() {
    const fields = asText({ as_node: asNode.value || undefined, checkpoint: addressOf(place) });
    const made = await post(
      `threads/${encodeURIComponent(view.id)}/state`,
      objectText([["values", update.read()], ...fields]),
    );
    return { ns: made.checkpoint.checkpoint_ns, step: made.checkpoint.checkpoint_id };
  }

  dialog(`Edit the state after step ${step.number}`, (close, cancel) => {
    const fields = [
      h("p.hint", {}, advice, merging),
      update.element,
      h("label", {}, "As node, whose edges choose what runs next", asNode),
    ];
    const saveAndRun = async () => run(view, {}, await save()).then(close);
    const onlySave = () =>
      save()
        .then(() => view.watch())
        .then(close);
    return form(fields, "Save and run", saveAndRun, button("Only save", onlySave), cancel);
  });
}

async function updateFor(place, path, reducers) {
  const { json } = await read("value", { ...place, path: JSON.stringify(path), whole: true });
  const [, key, index] = path;
  const indented = (text) => text.replaceAll("\n", "\n  ");
  const object = (name, text) => `{\n  ${JSON.stringify(name)}: ${indented(text)}\n}`;
  if (index === undefined)
    return object(key, reducers.includes(key) ? object("__overwrite__", json) : json);
  // A reducer of messages replaces the one that has the same id. Without one, the list is needed.
  const isReplaceable = reducers.includes(key) && JSON.parse(json).id;
  return isReplaceable
    ? object(key, `[\n  ${indented(json)}\n]`)
    : updateFor(place, path.slice(0, 2), reducers);
}
