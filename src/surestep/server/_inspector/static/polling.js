// Keeps the page up to date by asking the server, which also shows whether the server is there.

import { redraw } from "./dom.js";

const PAUSE = 2000;
const SLOW_AFTER = 5000;

/** `trouble` is the error of the last check, if it failed or is overdue. */
export const connection = { trouble: null };
let check, timer;
let turn = 0;

/** Call `given` again and again. It may return how many milliseconds to pause for. */
export function keepChecking(given) {
  check = given;
  addEventListener("focus", checkNow);
  return checkNow();
}

export async function checkNow() {
  const [own, began] = [++turn, performance.now()];
  clearTimeout(timer);
  const overdue = setTimeout(() => {
    report(new Error("The server is slow to answer, so this page may be out of date."));
  }, SLOW_AFTER);
  let pause;
  try {
    pause = await check();
    report(null);
  } catch (error) {
    report(error);
  }
  clearTimeout(overdue);
  // A large database, or a tab that nobody looks at, is asked less often.
  const rest = (pause ?? PAUSE) * (document.hidden ? 10 : 1) + (performance.now() - began);
  if (own === turn) timer = setTimeout(checkNow, rest);
}

function report(trouble) {
  if (trouble || connection.trouble) redraw();
  connection.trouble = trouble;
}
