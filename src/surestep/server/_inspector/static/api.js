// Requests, links, and what the tab remembers. Every address is relative, so any prefix works.

const GIVE_UP_AFTER = 60_000;

/** Return what this tab has kept under a name. It outlasts a reload. */
export const recall = (name) => JSON.parse(sessionStorage.getItem(`${location.pathname} ${name}`));

export function keep(name, value) {
  try {
    sessionStorage.setItem(`${location.pathname} ${name}`, JSON.stringify(value));
  } catch {
    // The storage is full, so the value lasts only while it is on the page.
  }
}

/** Send a header with every request, for as long as this tab is open. */
export function signIn(name, value) {
  new Headers({ [name]: value }); // This throws for what no header may hold.
  keep("credential", { [name]: value });
}

export const isSignedIn = () => recall("credential") !== null;

export async function request(path, { headers, ...options } = {}) {
  let response;
  try {
    response = await fetch(path, {
      signal: AbortSignal.timeout(GIVE_UP_AFTER),
      ...options,
      headers: { ...recall("credential"), ...headers },
    });
  } catch {
    throw new Error("The server does not answer. Check that it is still running.");
  }
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  const message = typeof detail === "string" ? detail : `The server replied ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

/** Parse JSON so that `JSON.stringify` gives each number back as it was: 1.0, or 19 digits. */
export function parseExactly(text) {
  return JSON.parse(text, (key, value, { source }) =>
    typeof value === "number" && String(value) !== source ? JSON.rawJSON(source) : value,
  );
}

export const isObject = (value) => value?.constructor === Object;

function query(params) {
  const given = Object.entries(params).filter(([, value]) => value || value === 0);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** Ask one of the inspector's own routes. */
export async function read(route, params = {}) {
  return (await request(`api/${route}${query(params)}`)).json();
}

/** Return all of the value at a path in a step, as JSON text. */
export async function readWhole(place, path) {
  return (await read("value", { ...place, path: JSON.stringify(path), whole: true })).json;
}

/** Ask one of the routes that any client of the server uses. */
export async function get(path) {
  return parseExactly(await (await request(`../${path}`)).text());
}

export async function post(path, content = {}) {
  const [headers, body] = [{ "Content-Type": "application/json" }, JSON.stringify(content)];
  const text = await (await request(`../${path}`, { method: "POST", headers, body })).text();
  return text ? JSON.parse(text) : null;
}

export const link = (view, params = {}) => `#/${view}${query(params)}`;
export const linkToList = () => link("", recall("list")?.filter);

export function here() {
  const [, view = "", search] = location.hash.match(/^#\/([^?]*)\??(.*)/) ?? [];
  return { view, params: Object.fromEntries(new URLSearchParams(search)) };
}
