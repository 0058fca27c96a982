// Telling the reader what happened. Everything is added as text, never as markup.

import { PREFIX } from "./ledger.js";
import { bare, capitalised, defused, quantity, words } from "./wording.js";

/** Children may be nested in arrays. One that is null, undefined or false is left out. */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  const given = children.flat(Infinity).filter((child) => (child ?? false) !== false);
  made.append(...given.map((child) => (typeof child === "string" ? defused(child) : child)));
  return made;
}

/** A stranger's text, which must not reorder its neighbours. */
export const outside = (text) => element("bdi", {}, text);
export const tag = (text, tone = "") => element("span", { className: `tag ${tone}` }, text);
export const eventLink = ({ event, index }) => element("a", { href: `${PREFIX}/events/${bare(event)}` }, `event ${index}`);
export const facts = (rows) =>
  element("dl", { className: "facts" }, rows.filter(Boolean).map(([name, ...said]) => element("div", {}, element("dt", {}, name), element("dd", {}, said))));

export function quietButton(label, press) {
  const button = element("button", { type: "button", className: "quiet" }, label);
  button.addEventListener("click", press);
  return button;
}

/** A note or a report. `said` is its predicate, or null if it was erased. */
export function noteCard(said, states, ...below) {
  const header = [
    element("strong", {}, said ? capitalised(said.kind ? words(said.kind) : `report: ${words(said.reason)}`) : "Erased text"),
    states.map((state) => tag(state, ["standing", "open"].includes(state) ? "" : "warning")),
    said?.observedNs && element("span", {}, `measured ${quantity({ value: said.observedNs })}`),
    said?.environmentSummary && element("span", {}, "on ", outside(said.environmentSummary)),
  ];
  return element(
    "article",
    { className: states.includes("withdrawn") ? "note withdrawn" : "note" },
    element("header", {}, header.flat().filter(Boolean).map((part) => [part, " "])),
    said && element("p", { className: "said", dir: "auto" }, said.body ?? said.detail),
    said?.evidenceUrl && element("p", { className: "hint" }, "Evidence: ", outside(said.evidenceUrl)),
    said?.artifactDigest && element("p", { className: "hint" }, "Artifact: ", element("code", {}, said.artifactDigest)),
    below,
  );
}

/** Fill a status box. `state` is "working", "passed", "doubtful", "failed" or "undecided". */
export function tell(box, state, headline, detail = "", ...more) {
  box.dataset.state = state;
  box.replaceChildren(element("p", {}, element("strong", {}, headline), " ", detail), ...more.filter(Boolean));
}

export function downloadLink(label, name, text) {
  return element("a", { href: URL.createObjectURL(new Blob([text], { type: "application/octet-stream" })), download: name }, label);
}

export function receiptLink(receipt, logKey) {
  const link = downloadLink("Save the receipt", `receipt-${receipt.index}.json`, `${JSON.stringify(receipt)}\n`);
  const command = `kiledger verify ${link.download} --log-key '${logKey.replaceAll("'", "'\\''")}'`;
  return element("p", {}, link, ", and check it offline with ", element("code", {}, command));
}

/** Run one job at a time for a part of the page. Its buttons stay enabled, so that they keep the focus. */
export async function exclusively(part, job) {
  if (part.ariaBusy === "true") return;
  part.ariaBusy = "true";
  try {
    await job();
  } finally {
    part.ariaBusy = "false";
  }
}
