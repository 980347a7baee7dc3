// One step in full: its tasks, what it changed, and the state that it left.

import { isUnchanged, run } from "./acting.js";
import { openEdit } from "./editing.js";
import { counted, duration, h, nodeName, time } from "./dom.js";
import { openContext } from "./inputs.js";
import { question } from "./questions.js";
import { Values } from "./values.js";
import { button, field, notice, pill } from "./widgets.js";

const SHORT = 40; // A change between texts of this length takes one line.

/** The heading outlasts a change of step, so its buttons keep the focus while a run moves on. */
export function stepDetail(view, shown) {
  const { entry, step } = shown;
  const status = view.statusOf(entry, shown.timeline);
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
    facts.map((fact) => fact && h("span.hint", {}, fact)),
    view.canAct && actions(view, shown),
  );
  return [heading, h("div", { key: entry.key, ref: scrollToTop }, sections(view, shown, status))];
}

const scrollToTop = (element) => element?.closest(".pane").scrollTo(0, 0);

function sections(view, shown, status) {
  const { entry, place, step } = shown;
  if (step.is_sealed) {
    const advice =
      "It is encrypted, or has a serializer of its own. Look at it through a server that has the key.";
    return notice("This step is sealed", advice);
  }
  const values = new Values(place);
  const edit = view.canAct && !view.isRunning ? (path) => openEdit(view, shown, path) : null;
  const unlisted = step.task_count - step.tasks.length;
  const changes = step.changes.map((one) => change(one, values));
  if (step.all_changes) {
    changes.push(
      field(`all ${counted(step.all_changes.size, "change")}`, values.show(step.all_changes)),
    );
  }
  return [
    step.error && section("Why the run ended", raised(step, values)),
    !entry.isDue && section("What changed", changes.length ? changes : hint("Nothing.")),
    step.task_count > 0 &&
      section(
        "Tasks",
        step.tasks.map((one) => task(view, shown, one, status === "running")),
        unlisted > 0 &&
          button(
            `Show more (${counted(unlisted, "task")} left)`,
            () => view.showMoreTasks(),
            "link",
          ),
      ),
    section(
      entry.isDue ? "State" : "State after it",
      step.state.size ? new Values(place, edit).state(step.state) : hint("It is empty."),
    ),
    section(
      "Checkpoint",
      field("id", h("code", {}, entry.id)),
      place.ns && field("namespace", h("code", {}, place.ns)),
      field("next", nodeName(entry.next) || hint("nothing")),
      field("metadata", values.show(step.metadata)),
    ),
  ];
}

const hint = (text) => h("span.hint", {}, text);
const section = (title, ...content) => h("section", {}, h("h2", {}, title), ...content);

function actions(view, shown) {
  const { entry, place, isPresent } = shown;
  const { status } = view.thread;
  const label = !isPresent ? "Run from here" : status === "failed" ? "Retry" : "Continue";
  // A question is continued by its answer. Going on from anywhere else makes a branch.
  const canRun = entry.next !== "" && !(isPresent && status === "waiting");
  const checkpoint = isPresent ? null : { checkpoint_ns: place.ns, checkpoint_id: place.step };
  const isStillWanted = isUnchanged(view);
  const proceed = (given) => run(view, { checkpoint, ...given }, isStillWanted);
  const isOff = view.isRunning;
  const hasContext = shown.shape?.has_context || Object.keys(view.context ?? {}).length > 0;
  return h(
    "div.actions",
    {},
    button("Edit state", () => openEdit(view, shown), "", { isOff, "aria-keyshortcuts": "e" }),
    canRun && [
      hasContext &&
        button("Change context", () => openContext(view, label, proceed), "", { isOff }),
      button(label, proceed, "", { acts: true, isOff }),
    ],
  );
}

function task(view, { place, shape }, one, isRunning) {
  const { id, name, label, status, result, goto, error } = one;
  const values = new Values(place);
  const handoff = ({ goto, update }) => [
    field("hands off to", `${goto || "the parent"}, in the parent graph`),
    field("with update", values.show(update)),
  ];
  return h(
    "div.card",
    { key: id },
    h(
      "div.heading",
      {},
      h("strong", {}, name === null ? "a call or command" : nodeName(name)),
      label && h("code.line.hint", { title: label }, label),
      pill(isRunning && status === "unfinished" ? "running" : status),
    ),
    error && (status === "done" ? field("got past", values.show(error)) : raised(one, values)),
    one.questions.map((asked) => question(view, asked, values)),
    one.input && input(one, shape, values),
    result && field("result", values.show(result)),
    goto && field("goes to", goto),
    one.handoffs.map(handoff),
  );
}

function raised({ error, traceback }, values) {
  return [
    h("div.problem.raised", {}, values.show(error)),
    traceback && h("details", {}, h("summary.hint", {}, "Traceback"), frames(traceback)),
  ];
}

/** The frames of libraries are faint, so that the program's own stand out. */
function frames(traceback) {
  const parts = traceback.split(/^(?! {4})/m);
  const isLibrary = (part) => /^ {2}File .*[/\\]((site|dist)-packages|lib.python3)/.test(part);
  return h(
    "pre.traceback",
    {},
    parts.map((part) => h(isLibrary(part) ? "span.library" : "span", {}, part)),
  );
}

/** A node gets only the keys that its schema has. Where those are not known, it does not say so. */
function input({ name, input, state_keys: keys, follows_command }, shape, values) {
  if (!keys) return field("input", values.show(input));
  const reads = new Map(shape?.reads).get(name);
  if (!reads || follows_command) return field("state before", values.show(input));
  const only = keys.filter((key) => reads.includes(key));
  const narrowed = { ...input, only, preview: `{${only.join(", ")}}` };
  return field("input", values.show(only.length < keys.length ? narrowed : input));
}

function change({ kind, place, items, before, after }, values) {
  const side = (name, sign, value) =>
    value &&
    h(
      `div.side.${name}`,
      {},
      h("span.sign", { "aria-label": name }, sign),
      h("div.value", {}, values.show(value)),
    );
  const isShort = (value) => !value || (value.text?.length <= SHORT && !value.text.includes("\n"));
  return h(
    isShort(before) && isShort(after) ? "div.change.short" : "div.change",
    {},
    h(
      "div.heading",
      {},
      h("code", {}, place),
      hint(items ? `${counted(items, "item")} ${kind}` : kind),
    ),
    side("removed", "−", before),
    side("added", "+", after),
  );
}
