// The dialog that edits a state: by an update, or by a new value for one key or one message.

import { run } from "./acting.js";
import { parseExactly, post, readWhole } from "./api.js";
import { h, nodeName } from "./dom.js";
import { choiceControl, jsonControl } from "./fields.js";
import { cancel, form } from "./widgets.js";

const LARGEST = 500_000;

/** `path`, if given, leads to the key or the message that is to be replaced. */
export async function openEdit(view, { entry, place, isPresent }, path) {
  view.shapes.clear(); // The server may have loaded new code.
  const shape = await view.shapeOf(place.ns);
  if (place.ns && !shape) {
    throw new Error("The graph does not declare this subgraph. Edit the step that called it.");
  }
  const json = path ? await readWhole(place, path) : "{}";
  if (json.length > LARGEST) throw new Error("This is too large to edit here. Use Edit state.");
  const [, key, index] = path ?? [];
  const initial = parseExactly(json);

  const due = entry.next ? `What was due: ${nodeName(entry.next)}` : "What was due: nothing";
  const nodes = (shape?.nodes ?? []).filter((name) => name !== "__end__");
  const choices = nodes.map((name) => [`What follows ${nodeName(name)}`, name]);
  const merging = shape?.reducers.length ? ` A reducer merges ${shape.reducers.join(", ")}.` : "";
  const advice = path ? "It gets just this value." : `Give the keys to change.${merging}`;

  function fields(draft) {
    const value = jsonControl(path ? "Value" : "Update", { draft, path: ["value"], initial });
    const next = choiceControl("Run next", { draft, path: ["next"] }, [[due], ...choices]);
    const note =
      "The steps so far are kept, and conditional edges see the new values. " +
      "A task that has not finished starts again.";
    function read() {
      if (value.read() === undefined) throw new Error("Give a value.");
      return { value: value.read(), as_node: next.read() };
    }
    const choice = h("label", {}, "Run next", next.view);
    return { view: [h("p.hint", {}, `${advice} ${note}`), value.view, choice], read };
  }

  const subject = path ? `${key}${index === undefined ? "" : `[${index}]`}` : "the state";
  const title = `Edit ${subject} ${entry.isDue ? "before" : "after"} step ${entry.number}`;
  view.openDialog(title, (close) => {
    const keeps_results = isPresent && entry.isDue && !place.ns;
    const saveAnd = (proceed) => async (given, draft) => {
      const edit = { ...place, key, index, keeps_results, ...given };
      await proceed(await post("inspector/api/edit", edit));
      draft.replace({});
      close();
    };
    // An edit is the thread's newest step, and so needs no naming, unless it is inside a subgraph.
    const saveAndRun = saveAnd((made) => run(view, place.ns ? { checkpoint: made } : {}));
    const onlySave = saveAnd(() => view.watch());
    return form({
      name: `${view.id} ${place.step} ${subject}`,
      fields,
      actions: { "Save and run": saveAndRun, "Only save": onlySave },
      others: cancel(close),
      isOff: view.isRunning,
    });
  });
}
