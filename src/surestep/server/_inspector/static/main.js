// Shows the view that the URL names.
//
// A view is an object that holds what it has loaded, and calls `redraw` when that changes. It has
// a `title`, and describes its parts by `bar()` and `main()`. Its `check()` is called now and then
// to catch up with the server. It may have `keys`, `follow(name, params)` and `close()`.

import { here, isSignedIn, linkToList, read, signIn } from "./api.js";
import { h, mount, redraw } from "./dom.js";
import { NewThreadView } from "./inputs.js";
import { checkNow, connection, keepChecking } from "./polling.js";
import { ThreadView } from "./thread.js";
import { ThreadsView } from "./threads.js";
import { button, cancel, Dialog, form, loading, strayProblem } from "./widgets.js";

let about, view;
let isSigningIn = false;
let wasRefused = false;

function route() {
  const { view: name, params } = here();
  if (!about || view?.follow?.(name, params)) return;
  view?.close?.();
  if (name === "thread") view = new ThreadView(about, params);
  else if (name === "new" && about.can_act) view = new NewThreadView(about, params);
  else view = new ThreadsView(about, params);
  document.title = `${view.title} · surestep`;
  redraw();
  return view;
}

async function check() {
  try {
    about ??= await read("about");
    const pause = await (view ?? route()).check();
    wasRefused = false;
    return pause;
  } catch (error) {
    // This also asks again when a token expires, and leaves the page as it is meanwhile.
    const isRefused = [401, 403].includes(error.status);
    isSigningIn ||= isRefused && !wasRefused;
    wasRefused = isRefused;
    throw error;
  }
}

function signInForm(close) {
  function fields(draft) {
    const name = draft.get(["name"]) ?? "Authorization";
    const input = (key, attributes) => {
      const onInput = (event) => draft.set([key], event.target.value);
      return h("input", { required: true, onInput, ...attributes });
    };
    const secret = { type: "password", autocomplete: "off", placeholder: "Bearer …" };
    const view = [
      h("p.hint", {}, "Give the header that this server's clients send. Only this tab keeps it."),
      h("label", {}, "Header", input("name", { value: name })),
      h("label", {}, "Value", input("value", secret)),
    ];
    return { view, read: () => [name.trim(), draft.get(["value"]).trim()] };
  }
  async function enter(header) {
    signIn(...header);
    const signedIn = await read("about");
    about = Object.assign(about ?? {}, signedIn);
    close();
    await checkNow();
  }
  return form({ fields, actions: { "Sign in": enter }, others: cancel(close), acts: false });
}

function signOut() {
  sessionStorage.clear();
  location.reload();
}

function account() {
  if (isSignedIn() && !wasRefused)
    return button("Sign out", signOut, "quiet", { title: about?.user });
  return (about?.user || wasRefused) && button("Sign in", () => (isSigningIn = true), "quiet");
}

function page() {
  const icon = h("img", { src: "static/icon.svg", alt: "" });
  const home = h("a.home", { href: linkToList() }, icon, "Threads");
  const trouble = h("div.connection", { role: "status" }, connection.trouble?.message);
  const onClose = () => {
    isSigningIn = false;
    redraw();
  };
  return [
    h("header", {}, home, h("div.bar", {}, view?.bar()), account()),
    h("div", {}, trouble, strayProblem()),
    h("main", { key: view?.title }, view ? view.main() : !connection.trouble && loading()),
    isSigningIn && h(Dialog, { title: "Sign in", content: signInForm, onClose }),
  ];
}

// A field may vanish while somebody types in it. The letters that follow are then no shortcuts.
let wasTyping = false;
addEventListener(
  "input",
  ({ target }) => (wasTyping = target.matches("form textarea, form .digits")),
);
for (const name of ["pointerdown", "submit"]) addEventListener(name, () => (wasTyping = false));

addEventListener("keydown", (event) => {
  // A key that is held down must not press a button again and again.
  if (event.repeat && event.key === "Enter" && event.target.matches("button"))
    event.preventDefault();
  const isTyping = wasTyping || event.target.matches("input, textarea, select");
  wasTyping &&= !["Tab", "Escape"].includes(event.key);
  const isChord = event.ctrlKey || event.metaKey || event.altKey;
  const action = view?.keys?.[event.key];
  if (!action || isTyping || isChord || document.querySelector("dialog")) return;
  event.preventDefault();
  action();
});
addEventListener("hashchange", () => route() && checkNow());
document.body.replaceChildren();
mount(page);
keepChecking(check);
