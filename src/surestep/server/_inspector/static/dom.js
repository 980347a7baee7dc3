// Describes the page to Preact, which changes only the elements that differ. So focus, selection
// and scrolling outlast a refresh. A string only ever becomes a text node, and never markup.

import { Component, createElement, options, render } from "./preact-11.3.0.mjs";

export { Component };

const TAKES_ONLY_TEXT = ["option", "text", "title"];

/** Describe a component, or an element by a selector such as "p.note". */
export function h(kind, attributes = {}, ...children) {
  if (typeof kind !== "string") return createElement(kind, attributes, ...children);
  const [tag, ...classes] = kind.split(".").filter(Boolean);
  const content = TAKES_ONLY_TEXT.includes(tag) ? children : children.map(directed);
  return createElement(tag, { class: classes.join(" ") || null, ...attributes }, ...content);
}

// Drawing

let drawPage, waitingDraw;
let isPressed = false;

/** Show what `page` returns, now and after each `redraw`. */
export function mount(page) {
  class Page extends Component {
    render() {
      drawPage = () => this.forceUpdate();
      return page();
    }
  }
  render(h(Page), document.body);
}

export const redraw = () => drawPage();

options.debounceRendering = (draw) => {
  waitingDraw = draw;
  queueMicrotask(drawUnlessPressed);
};

/** A click is lost, or goes astray, if its target moves while the button is down. */
function drawUnlessPressed() {
  if (isPressed || !waitingDraw) return;
  const [draw, around] = [waitingDraw, []];
  for (let at = document.activeElement; at && at !== document.body; at = at.parentElement) {
    around.push(at);
  }
  waitingDraw = null;
  draw();
  if (document.activeElement === document.body) focusNearest(around);
}

/** When the focused element goes, the keyboard stays in the part of the page that held it. */
function focusNearest(elements) {
  const nearest = elements.find((element) => element.isConnected);
  if (nearest?.tabIndex < 0) nearest.tabIndex = -1;
  nearest?.focus({ preventScroll: true });
}

addEventListener("pointerdown", ({ button, target }) => {
  isPressed = button === 0 && Boolean(target.closest("a, button, summary, .decisions"));
});
for (const name of ["pointerup", "pointercancel"]) {
  addEventListener(name, () =>
    setTimeout(() => {
      isPressed = false;
      drawUnlessPressed();
    }),
  );
}

// Text

const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]/g;
const STARTS_AS_DATA = /^\s*([{[]|[\w .[\]]+( \+?= |: ["{[\d]|\())/;

/** Mark the parts that read from right to left, in which a Latin word would swap the clauses. */
function directed(text) {
  if (typeof text !== "string" || text.search(RIGHT_TO_LEFT) < 0) return text;
  const mark = (part) =>
    readsRightToLeft(part) ? createElement("bdi", { dir: "rtl" }, part) : part;
  return text
    .split(/(\n)/)
    .flatMap((line) => (readsRightToLeft(line) ? line : line.split(/("[^"]*"?|; )/)))
    .map(mark);
}

function readsRightToLeft(text) {
  const letters = text.replace(/\P{L}/gu, "");
  const isMostly = 2 * (letters.match(RIGHT_TO_LEFT)?.length ?? 0) > letters.length;
  return !STARTS_AS_DATA.test(text) && (letters.search(RIGHT_TO_LEFT) === 0 || isMostly);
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

export const nodeName = (name) => name.replace(/__(start|end)__/g, "$1");
