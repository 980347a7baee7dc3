// A task's questions, and the forms that answer them. An answer names its question's id.

import { run } from "./acting.js";
import { parseExactly } from "./api.js";
import { h } from "./dom.js";
import { eitherControl, formOrJson, jsonControl, textControl, within } from "./fields.js";
import { wholeValue } from "./values.js";
import { field, form, isSettling } from "./widgets.js";

const DECISIONS = {
  approve: () => ({ read: () => ({}) }),
  edit(place, { name, args, schema }) {
    const { view, read } = formOrJson("Arguments", { ...place, initial: args }, schema ?? {});
    return { view, read: () => ({ edited_action: { name, args: needed(read(), "arguments") } }) };
  },
  reject(place) {
    const { view, read } = textControl("Reason", place, "A reason for the model (optional)");
    return { view, read: () => ({ message: read() }) };
  },
  respond(place) {
    const { view, read } = textControl("Result", place, "What the model gets as the tool's result");
    return { view, read: () => ({ message: needed(read(), "a result") }) };
  },
};

function needed(value, what) {
  if (value === undefined) throw new Error(`Give ${what}.`);
  return value;
}

export function question(view, asked, values) {
  const { id, review } = asked;
  const answer = asked.answer && field("answer", values.show(asked.answer));
  const calls = review?.calls.map((call) => ({ ...call, args: parseExactly(call.args) }));
  if (!view.thread.open_questions.includes(id)) {
    const isDecided = calls?.[0].decided;
    const parts = calls?.map(decidedCall) ?? field("asked", values.show(asked.value));
    return h("div.question", { key: id }, parts, !isDecided && answer);
  }

  function send(value, draft) {
    const resume = { [id]: needed(value, "an answer") };
    // An error may open the question again. What was typed is then kept, but not a decision.
    calls?.forEach((call, index) => draft.set(["call", index], undefined));
    return run(view, { command: { resume } }, (thread) => thread.open_questions.includes(id));
  }
  const fields = (draft) =>
    calls ? reviewControl(draft, review, calls) : answerControl(draft, asked);
  return h(
    "div.question.open",
    { key: id },
    !calls && h("div.value.asking", {}, values.show(asked.value)),
    answer,
    view.canAct
      ? form({ name: `${view.id} ${id}`, fields, actions: { Answer: send }, isOff: view.isRunning })
      : calls?.map((call) => toolCall(call)),
  );
}

function answerControl(draft, { schema }) {
  const place = { draft, path: ["answer"], startsFromDefaults: true };
  if (schema) return formOrJson("Answer", place, schema);
  return eitherControl("Answer", place, [
    ["Text", (inner) => textControl("Answer", inner)],
    ["JSON", (inner) => jsonControl("Answer", inner)],
  ]);
}

function reviewControl(draft, review, calls) {
  const controls = calls.map((call, index) =>
    decisionControl({ draft, path: ["call", index] }, call),
  );
  const read = () => controls.map((control) => control.read());
  return {
    view: controls.map((control) => control.view),
    read: () => (review.is_batch ? { decisions: read() } : read()[0]),
  };
}

/** No decision is chosen at first, so no stray click or key can approve a call. */
function decisionControl(place, call) {
  const type = place.draft.get(place.path);
  const details = type && DECISIONS[type](within(place, type), call);
  function option(value) {
    const attributes = {
      type: "radio",
      name: place.path.join(" "),
      checked: value === type,
      "aria-disabled": isSettling(),
      onClick: (event) =>
        isSettling() ? event.preventDefault() : place.draft.set(place.path, value),
    };
    return h("label", {}, h("input", attributes), value);
  }
  const group = { role: "radiogroup", "aria-label": `Decision on ${call.name}` };
  return {
    view: toolCall(call, h("div.decisions", group, call.decisions.map(option)), details?.view),
    read: () => ({ type: needed(type, `a decision on ${call.name}`), ...details.read() }),
  };
}

/** A call whose question has closed, with the decision on it if there was one. */
function decidedCall(call) {
  if (!call.decided) return toolCall(call);
  const { type, ...details } = parseExactly(call.decided);
  return toolCall(call, h("div.decided", {}, wholeValue({ decision: type, ...details })));
}

/** The arguments are never cut short, since all of them are about to be approved. */
function toolCall({ name, note, args }, ...controls) {
  const heading = h("div.heading", {}, h("code", {}, name), h("span.text.hint", {}, note));
  return h("div.review", {}, heading, h("div.value", {}, wholeValue(args)), ...controls);
}
