// One step in full: its tasks, what it changed, and the state that it left.

import { answerForm, editDialog, run } from "./acting.js";
import { button, counted, duration, h, nodeName, notice, pill, time } from "./dom.js";
import { Values } from "./values.js";

const SHORT = 40; // A change between texts of this length takes one line.

export function stepDetail(view, entry, place, step) {
  const status = view.statusOf(entry);
  const facts = [
    entry.number !== null && `step ${entry.number}`,
    time(step.created_at),
    duration(entry.seconds),
  ];
  const heading = h(
    "div.title",
    {},
    h("h1.line", {}, entry.title),
    entry.isDue && pill(status),
    facts.filter(Boolean).map((fact) => h("span.hint", {}, fact)),
    view.canAct && actions(view, entry, place, step),
  );
  if (step.status === "sealed") {
    const advice =
      "It is encrypted, or has a serializer of its own. Look at it through a server that has the key.";
    return [heading, notice("This step is sealed", advice)];
  }
  const values = new Values(place);
  const edit = view.canAct ? (path) => editDialog(view, place, step, path) : null;
  const tasks = (listing) =>
    listed(listing, "task", values, (one) => task(view, one, values, status));
  const changes = listed(step.changes, "change", values, (one) => change(one, values));
  return [
    heading,
    entry.isDue
      ? section("Tasks", tasks(step.due))
      : [
          section("What changed", changes, "Nothing."),
          step.ran.items.length > 0 && section("Tasks", tasks(step.ran)),
        ],
    section(
      entry.isDue ? "State" : "State after it",
      new Values(place, edit).state(step.state),
      "It is empty.",
    ),
    section("Checkpoint", [
      field("id", h("code", {}, step.id)),
      place.ns ? field("namespace", h("code", {}, place.ns)) : null,
      field("next", step.next || h("span.hint", {}, "nothing")),
      field("metadata", values.show(step.metadata)),
    ]),
  ];
}

function actions(view, entry, place, step) {
  // A question is continued by its answer. Going on from anywhere else makes a branch.
  const isPresent = entry.isNewest && !place.ns;
  const label = !isPresent ? "Run from here" : step.status === "failed" ? "Retry" : "Continue";
  const asked = step.due.items.flatMap((task) => task.questions);
  const isAsking =
    step.status === "waiting" && asked.some(({ id }) => view.thread.open_questions.includes(id));
  const canRun = step.next !== "" && !isAsking;
  return h(
    "div.actions",
    {},
    button("Edit state", () => editDialog(view, place, step), "", { "aria-keyshortcuts": "e" }),
    canRun && button(label, () => run(view, {}, isPresent ? null : place)),
  );
}

function section(title, content, otherwise) {
  return h(
    "section",
    {},
    h("h2", {}, title),
    content.length ? content : h("p.hint", {}, otherwise),
  );
}

const field = (name, value) =>
  h("div.field", {}, h("span.key", {}, name), h("div.value", {}, value));

function listed({ items, all }, noun, values, show) {
  return [
    ...items.map(show),
    ...(all ? [field(`all ${counted(all.size, noun)}`, values.show(all))] : []),
  ];
}

function task(view, { name, status, input, result, goto, error, questions }, values, stepStatus) {
  const shownStatus = stepStatus === "running" && status !== "done" ? "running" : status;
  return h(
    "div.card",
    {},
    h(
      "div.heading",
      {},
      h("strong", {}, name === null ? "a call or command" : nodeName(name)),
      pill(shownStatus),
    ),
    error &&
      (status === "done"
        ? field("got past", values.show(error))
        : h("div.problem", {}, values.show(error))),
    questions.map((asked) => question(view, asked, values)),
    input && field("input", values.show(input)),
    result && field("result", values.show(result)),
    goto ? field("goes to", goto) : null,
  );
}

function question(view, asked, values) {
  const whole = values.show(asked.value);
  const shown = asked.review
    ? h("details", {}, h("summary", {}, asked.review.summary), whole)
    : whole;
  const isOpen = view.thread.open_questions.includes(asked.id);
  return h(
    `div.question.${isOpen ? "open" : ""}`,
    {},
    isOpen ? h("div.value.asking", {}, shown) : field("asked", shown),
    asked.answer && field("answer", values.show(asked.answer)),
    isOpen && view.canAct && keptForm(view, asked),
  );
}

/** What has been typed for one question outlasts the run that answers another. */
function keptForm(view, asked) {
  const key = JSON.stringify([asked.id, asked.schema, asked.review]);
  if (!view.forms.has(key)) view.forms.set(key, answerForm(view, asked));
  return view.forms.get(key);
}

function change({ kind, place, items, before, after }, values) {
  const side = (name, sign, value) => {
    return (
      value &&
      h(
        `div.side.${name}`,
        {},
        h("span.sign", { "aria-label": name }, sign),
        h("div.value", {}, values.show(value)),
      )
    );
  };
  const isShort = (value) => !value || (value.text?.length <= SHORT && !value.text.includes("\n"));
  return h(
    isShort(before) && isShort(after) ? "div.change.short" : "div.change",
    {},
    h(
      "div.heading",
      {},
      h("code", {}, place),
      h("span.hint", {}, items ? `${counted(items, "item")} ${kind}` : kind),
    ),
    side("removed", "−", before),
    side("added", "+", after),
  );
}
