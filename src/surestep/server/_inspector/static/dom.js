// Builds elements. A string only ever becomes a text node, so no value can become markup.

function build(element, classes, attributes, children) {
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

const isShown = (value) => value !== null && value !== undefined && value !== false;

/** Make an element from a selector such as "p.note". Children that are null or false are left out. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag), classes, attributes, children);
}

export function svg(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return build(element, classes, attributes, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isShown));
  return element;
}

/** A button that waits for its action, and says beside itself why that failed. */
export function button(label, action, style = "", attributes = {}) {
  let failure;
  async function onclick() {
    failure?.remove();
    element.disabled = true;
    try {
      await action();
    } catch (error) {
      element.after((failure = problem(error)));
    }
    element.disabled = false;
  }
  const element = h(`button.${style}`, { type: "button", onclick, ...attributes }, label);
  return element;
}

export const problem = (error) => h("p.problem", { role: "alert" }, error.message);
export const pill = (status) => h(`span.pill.${status}`, {}, status);
export const loading = () => h("p.loading", { role: "status" }, "Loading…");

/** What stands where there is nothing else to show, and says what to do. */
export function notice(title, advice, ...actions) {
  return h("div.notice", {}, h("h2", {}, title), h("p", {}, advice), actions);
}

export function failure(error, retry) {
  return notice("That could not be loaded", error.message, button("Try again", retry));
}

export const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

export function duration(seconds) {
  if (seconds === null) return null;
  if (seconds < 1) return `${Math.max(1, Math.round(seconds * 1000))} ms`;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${Math.round(seconds / 60)} min`;
}

/** Today's times are given to the second, and earlier ones with their date. */
export function time(iso) {
  if (!iso) return null;
  const date = new Date(iso);
  const clock = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  const isToday = date.toDateString() === new Date().toDateString();
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  const parts = isToday ? { second: "2-digit" } : { year, month: "short", day: "numeric" };
  const text = date.toLocaleString(undefined, { ...clock, ...parts });
  return h("time", { datetime: iso, title: date.toLocaleString() }, text);
}

const ENDS = new Map([
  ["__start__", "start"],
  ["__end__", "end"],
]);
export const nodeName = (name) => ENDS.get(name) ?? name;
