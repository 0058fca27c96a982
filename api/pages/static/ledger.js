// Asking the ledger that served this page.

/** The ledger refused, or could not be reached. That is no evidence against it. */
export class Problem extends Error {
  constructor(message, code, status) {
    super(message);
    this.code = code;
    this.status = status;
    // Only a refusal is sure to have changed nothing.
    this.refused = status >= 400 && status < 500;
  }
}

export async function ask(path, body) {
  const sending = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  let response, text;
  try {
    response = await fetch(path, { cache: "no-store", ...sending });
    text = await response.text();
  } catch {
    throw new Problem("The ledger could not be reached. It is safe to try again.", "UNREACHABLE");
  }
  if (response.ok) return JSON.parse(text);
  const explained = response.headers.get("Content-Type")?.startsWith("application/problem+json");
  const { detail, code } = explained ? JSON.parse(text) : { detail: `The server answered ${response.status}.` };
  throw new Problem(detail, code, response.status);
}

/** Every item of a paged list. */
export async function askAll(path) {
  const items = [];
  for (let cursor = "0"; cursor !== null; ) {
    const page = await ask(`${path}?limit=1000&cursor=${encodeURIComponent(cursor)}`);
    items.push(...page.items);
    cursor = page.next;
  }
  return items;
}
