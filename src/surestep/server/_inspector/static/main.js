// Shows the view that the URL names. A view has a `bar`, a `main`, and may take `keys`.

import { newThreadView } from "./acting.js";
import { here, isSignedIn, link, read, signIn, signOut } from "./api.js";
import { button, failure, fill, h, loading } from "./dom.js";
import { form } from "./forms.js";
import { ThreadView } from "./thread.js";
import { threadsView } from "./threads.js";

const bar = h("div.bar");
const main = h("main");
const home = h(
  "a.home",
  { href: link("") },
  h("img", { src: "static/icon.svg", alt: "" }),
  "Threads",
);
let about, view;

async function show() {
  const { view: name, params } = here();
  if (view?.follow?.(name, params)) return;
  view?.close?.();
  document.querySelector("dialog")?.close();
  view = null;
  fill(bar);
  fill(main, loading());
  try {
    about ??= await read("about");
  } catch (error) {
    return fill(main, [401, 403].includes(error.status) ? signInForm(error) : failure(error, show));
  }
  if (name === "thread") view = new ThreadView(about, params);
  else if (name === "new" && about.can_act) view = newThreadView(about, params);
  else view = threadsView(about, params);
  document.title = `${view.title} · surestep`;
  fill(bar, view.bar, isSignedIn() && button("Sign out", leave, "quiet"));
  fill(main, view.main);
  main.querySelector("[autofocus]")?.focus();
}

function leave() {
  signOut();
  location.reload();
}

function signInForm(error) {
  const name = h("input", { value: "Authorization", required: true });
  const value = h("input", {
    type: "password",
    autocomplete: "off",
    placeholder: "Bearer …",
    required: true,
  });
  function enter() {
    signIn(name.value.trim(), value.value.trim());
    return show();
  }
  return h(
    "div.sheet",
    {},
    h("h1", {}, "Sign in"),
    h("p.hint", {}, "Give the header that this server's clients send. Only this tab keeps it."),
    form([h("label", {}, "Header", name), h("label", {}, "Value", value)], "Sign in", enter),
    isSignedIn() && h("p.problem", { role: "alert" }, `The server refused it: ${error.message}`),
  );
}

addEventListener("hashchange", show);
addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input, textarea, select");
  const isChord = event.ctrlKey || event.metaKey || event.altKey;
  const action = view?.keys?.[event.key];
  if (!action || isTyping || isChord || document.querySelector("dialog")) return;
  event.preventDefault();
  action();
});
fill(document.body, h("header", {}, home, bar), main);
show();
