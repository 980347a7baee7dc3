// The buttons, forms and notices that every view uses.

import { keep, recall } from "./api.js";
import { Component, h, redraw } from "./dom.js";

/** Longer than the gap in a double click. */
const SETTLING = 600;
let isActing = false;

export const isSettling = () => isActing;

/** The failure of a control that had left the page by then, which must not pass for success. */
let strayFailure = null;
addEventListener("hashchange", () => (strayFailure = null));

export function strayProblem() {
  const dismiss = button("Dismiss", () => (strayFailure = null), "link");
  return strayFailure && h("p.problem", { role: "alert" }, strayFailure.message, " ", dismiss);
}

/** Change something on the server. The page then changes, so a second click must not count. */
async function act(action) {
  [isActing, strayFailure] = [true, null];
  redraw();
  try {
    await action();
  } finally {
    setTimeout(() => {
      isActing = false;
      redraw();
    }, SETTLING);
  }
}

/** Does one thing at a time, and keeps the reason why the last failed. */
class Control extends Component {
  // A control is never `disabled`, since that would take the keyboard's focus from it.
  get isOff() {
    return Boolean(this.isBusy || this.props.isOff || (this.props.acts && isActing));
  }

  componentWillUnmount() {
    this.isGone = true;
  }

  /** `read` gives the action its argument, and throws if what has been typed is not valid. */
  async perform(action, read = () => {}) {
    if (this.isOff) return;
    this.isBusy = true;
    this.setState({ failure: null });
    try {
      const given = read();
      await (this.props.acts ? act(() => action(given)) : action(given));
    } catch (failure) {
      if (this.isGone) strayFailure = failure;
      else this.setState({ failure, failedAt: location.hash });
    }
    this.isBusy = false;
    redraw();
  }
}

class Button extends Control {
  render({ label, action, look, acts, isOff, ...attributes }, { failure, failedAt }) {
    const own = {
      type: "button",
      "aria-disabled": this.isOff,
      onClick: () => this.perform(action),
    };
    const reason = failure && failedAt === location.hash && problem(failure);
    return [h(`button.${look}`, { ...own, ...attributes }, label), reason];
  }
}

/** Give `acts: true` to a button that changes something on the server. */
export const button = (label, action, look = "", options = {}) =>
  h(Button, { label, action, look, ...options });

/** What has been typed into a form, by the field's path. With a name, it outlasts a reload. */
class Draft {
  constructor(name, onChange) {
    Object.assign(this, { name, onChange, typed: (name && recall(`draft ${name}`)) ?? {} });
  }

  get(path) {
    return this.typed[JSON.stringify(path)];
  }

  set(path, value) {
    this.replace({ ...this.typed, [JSON.stringify(path)]: value });
  }

  replace(typed) {
    this.typed = typed;
    if (this.name) keep(`draft ${this.name}`, typed);
    this.onChange();
  }
}

/**
 * `fields(draft)` returns a control, as in fields.js. `actions` has a function for each button's
 * label, which is given the control's value and the draft. Enter or Ctrl+Enter chooses the first.
 */
class Form extends Control {
  draft = new Draft(this.props.name, () => this.setState({ failure: null }));

  render({ fields, actions, others }, { failure }) {
    const control = fields(this.draft);
    const labels = Object.keys(actions);
    const onSubmit = (event) => {
      event.preventDefault();
      const action = actions[event.submitter?.value ?? labels[0]];
      this.perform((given) => action(given, this.draft), control.read);
    };
    const onKeyDown = ({ key, ctrlKey, metaKey, currentTarget }) => {
      if (key === "Enter" && (ctrlKey || metaKey)) currentTarget.requestSubmit();
    };
    const submit = (value, index) =>
      h(index ? "button" : "button.primary", { value, "aria-disabled": this.isOff }, value);
    return h(
      "form",
      { onSubmit, onKeyDown },
      control.view,
      failure && problem(failure),
      h("div.actions", {}, labels.map(submit), others),
    );
  }
}

export const form = (options) => h(Form, { key: options.name, acts: true, ...options });

/** Shows `content(close)` above the page. Closing gives the focus back to where it was. */
export class Dialog extends Component {
  componentDidMount() {
    this.element.showModal();
    this.element.querySelector("textarea, input[type=password]")?.focus();
  }

  render({ title, content, onClose }) {
    const attributes = { "aria-label": title, ref: (element) => void (this.element = element) };
    const close = () => this.element?.close();
    return h("dialog", { ...attributes, onClose }, h("h1", {}, title), content(close));
  }
}

export const cancel = (close) => button("Cancel", close, "quiet");

/** Shows `show(await load())`. Give it another `key` to load again. */
export class Loaded extends Component {
  async componentDidMount() {
    try {
      this.setState({ result: { value: await this.props.load() }, error: null });
    } catch (error) {
      this.setState({ error });
    }
  }

  render({ show }, { result, error }) {
    if (error) return failure(error, () => this.componentDidMount());
    return result ? show(result.value) : loading();
  }
}

export const problem = (error) => h("p.problem", { role: "alert" }, error.message);
export const pill = (status) => h(`span.pill.${status}`, {}, status);
export const loading = () => h("p.loading", {}, "Loading…");

export const field = (name, value) =>
  h("div.field", {}, h("span.key", {}, name), h("div.value", {}, value));

/** What stands where there is nothing else to show, and says what to do. */
export function notice(title, advice, ...actions) {
  return h("div.notice", {}, h("h2", {}, title), h("p", {}, advice), actions);
}

export function failure(error, retry) {
  return notice("That could not be loaded", error.message, button("Try again", retry));
}
