// Asking the ledger that served this page.

const PATIENCE_MS = 20_000;
/** The path under which a proxy serves the ledger, such as "/ledger", or "". This file is in its static/VERSION/. */
export const PREFIX = new URL("../..", import.meta.url).pathname.slice(0, -1);

/** The ledger refused, or could not be reached. That is no evidence against it. */
export class Problem extends Error {
  /** The second argument has the members of the ledger's problem document. */
  constructor(message, { code, status, where, retryAfter } = {}) {
    super(message);
    Object.assign(this, { code, status, where, retryAfter });
    // Only a refusal is sure to have changed nothing.
    this.refused = status >= 400 && status < 500;
  }
}

/** A `body` is posted: as a form if it is `URLSearchParams`, or else as JSON. */
export async function ask(path, body) {
  return JSON.parse((await exchange(path, body)).text);
}

export async function askText(path) {
  return (await exchange(path)).text;
}

/** Every item of a paged list. */
export async function askAll(path, filters = {}, cursor = "0") {
  const items = [];
  while (cursor !== null) {
    const page = await ask(`${path}?${new URLSearchParams({ ...filters, limit: 1000, cursor })}`);
    items.push(...page.items);
    cursor = page.next;
  }
  return items;
}

/** The ledger refuses an event from its future, and this machine's clock may be wrong. */
export async function ledgerTime() {
  return new Date((await exchange("/v1/ledger")).headers.get("Date") ?? Date.now());
}

async function exchange(path, body) {
  const content = body instanceof URLSearchParams ? { body } : { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  let response, text;
  try {
    response = await fetch(PREFIX + path, { cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS), ...(body && { method: "POST", ...content }) });
    text = await response.text();
  } catch {
    throw new Problem("The ledger gave no answer. It is safe to try again.", { code: "UNREACHABLE" });
  }
  if (response.ok) return { text, headers: response.headers };
  const explained = response.headers.get("Content-Type")?.startsWith("application/problem+json");
  const problem = explained ? JSON.parse(text) : { detail: `The server answered ${response.status}.` };
  throw new Problem(problem.detail, { ...problem, status: response.status });
}
