// Calls to the server. The token lives as long as the tab, and no other site can read it.

export class Refusal extends Error {
  constructor(status, body) {
    super(body.message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem("token") !== null;
export const setToken = (token) => sessionStorage.setItem("token", token);
export const forgetToken = () => sessionStorage.removeItem("token");

// Every value in a route is one segment or one query value, whatever it holds.
export const route = (parts, ...values) =>
  parts.reduce((text, part, n) => text + encodeURIComponent(values[n - 1]) + part);

export async function open(path, { method = "GET", body, signal, token } = {}) {
  const response = await fetch(path, {
    method,
    signal,
    body: body && JSON.stringify(body),
    headers: { Authorization: `Bearer ${token ?? sessionStorage.getItem("token")}` },
    redirect: "manual",
    cache: "no-store",
  });
  if (response.type === "opaqueredirect") {
    throw new Refusal(307, { message: "This server no longer leads. Run `muster ui` again." });
  }
  if (!response.ok) throw new Refusal(response.status, await response.json());
  return response;
}

export const get = async (path) => (await open(path, { signal: AbortSignal.timeout(15000) })).json();
export const post = async (path, body = {}, token) => (await open(path, { method: "POST", body, token })).json();
