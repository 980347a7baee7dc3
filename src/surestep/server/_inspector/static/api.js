// Requests and links. Every address is relative, so the page works under any prefix.

const CREDENTIAL = `surestep ${location.pathname}`;

/** Send a header with every request, for as long as this tab is open. */
export function signIn(name, value) {
  new Headers({ [name]: value }); // This throws for what no header may hold.
  sessionStorage.setItem(CREDENTIAL, JSON.stringify({ [name]: value }));
}

export const signOut = () => sessionStorage.removeItem(CREDENTIAL);
export const isSignedIn = () => CREDENTIAL in sessionStorage;

export async function request(path, { headers, ...options } = {}) {
  const credential = JSON.parse(sessionStorage.getItem(CREDENTIAL));
  let response;
  try {
    response = await fetch(path, { ...options, headers: { ...credential, ...headers } });
  } catch {
    throw new Error("The server does not answer. Check that it is still running.");
  }
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  const message = typeof detail === "string" ? detail : `The server replied ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

function query(params) {
  const given = Object.entries(params).filter(([, value]) => value || value === 0);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** Ask one of the inspector's own routes. */
export async function read(route, params = {}) {
  return (await request(`api/${route}${query(params)}`)).json();
}

/** Post JSON text to one of the protocol's routes. */
export async function post(path, body = "{}") {
  const headers = { "Content-Type": "application/json" };
  const text = await (await request(`../${path}`, { method: "POST", headers, body })).text();
  return text ? JSON.parse(text) : null;
}

/** Write an object whose values are JSON text already, so that what was typed is sent as it is. */
export function objectText(entries) {
  const given = entries.filter(([, text]) => text !== undefined);
  return `{${given.map(([key, text]) => `${JSON.stringify(key)}: ${text}`).join(", ")}}`;
}

export const link = (view, params = {}) => `#/${view}${query(params)}`;

export function here() {
  const [, view = "", search] = location.hash.match(/^#\/([^?]*)\??(.*)/) ?? [];
  return { view, params: Object.fromEntries(new URLSearchParams(search)) };
}
