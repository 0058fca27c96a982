// Spot checks of the page against what was proved. A difference is an alarm, but finding none proves nothing about the page.
// So this list is short on purpose: a new fact belongs in the panel.

import { changeBetween, primaryOf, titleOf } from "./account.js";
import { canonical } from "./bytes.js";
import { servedRank } from "./certificate.js";
import { TYPES } from "./event_types.js";
import { manifestDigest } from "./proofs.js";
import { NS_PER_UNIT, defused, quantity } from "./wording.js";

const plain = (text) => defused(text).replace(/\s+/g, " ").trim();
const textAt = (selector, within = document) => plain(within.querySelector(selector)?.textContent ?? "");

/** What the page does not show at all is no difference. */
function differs(what, shown, proved, agrees = shown === plain(proved)) {
  return shown && !agrees && `It shows “${shown}” as ${what}, but what was proved is “${proved}”.`;
}

/** `account` is at the size at which the page was drawn, `present` at the panel's, and `line` is the newest sealed result. */
export async function runDifferences(account, present, line, hasNotes) {
  const notices = { retracted: account.retraction, superseded: account.supersession };
  return [
    differs("the title", textAt("h1"), titleOf(account.metadata)),
    resultDifference(primaryOf(account.spec)),
    await manifestDifference(account.run),
    ...Object.entries(notices).map(([id, event]) => noticeDifference(id, Boolean(event))),
    ...(line && !changeBetween(present, line.size, account.size) ? await sealDifferences(line, account.size) : []),
    ...(hasNotes ? listedDifferences(account) : []),
  ].filter(Boolean);
}

export function eventDifferences({ leaf, statement }) {
  const [shown, listed] = [jsonAt("#payload"), textAt("#statement .facts")];
  const prose = ["body", "detail", "reason"].map((name) => statement?.predicate[name]).filter(Boolean);
  return [
    differs("the type", textAt("#type"), leaf.type),
    differs("the subject", textAt("#subject"), leaf.subject),
    differs("the signer", textAt("#signer"), leaf.signer),
    shown !== undefined && !statement && "It shows a statement for which the ledger gave no payload. If that was erased just now, reload the page.",
    statement && shown !== undefined && canonical(shown) !== canonical(statement) && "It shows another statement than was signed.",
    listed && !prose.every((text) => listed.includes(plain(text))) && "It shows another text than was signed.",
  ].filter(Boolean);
}

/** Compares numbers and not text, since a half may be rounded either way. */
function resultDifference(primary) {
  if (!Object.hasOwn(NS_PER_UNIT, primary?.unit)) return null;
  const [shown, proved] = [textAt(".headline strong"), primary.value * NS_PER_UNIT[primary.unit]];
  const [digits, unit] = shown.split(" ");
  const lastDigit = 10 ** (Math.floor(Math.log10(Math.abs(proved))) - 3);
  return differs("the result", shown, quantity(primary), Math.abs(Number(digits) * NS_PER_UNIT[unit] - proved) <= 0.50001 * lastDigit);
}

async function manifestDifference(run) {
  const shown = jsonAt("#canonical");
  return shown !== undefined && (await manifestDigest(shown?.run ?? {})) !== run && "Its manifest does not hash to the run's digest.";
}

function noticeDifference(id, holds) {
  return holds !== Boolean(textAt(`#${id}`)) && `It ${holds ? "does not say" : "says"} that the run is ${id}, but the proofs show otherwise.`;
}

async function sealDifferences(line, size) {
  const [shown, sealed] = [textAt("#rank").replaceAll(",", ""), String(line.rank ?? "none")];
  const hasMoved = async () => line.size !== size && Number(shown) === (await servedRank(line.run, size));
  return [
    differs("the level", textAt(".ladder [aria-current] strong"), line.level),
    noticeDifference("contested", line.contested),
    shown && differs("the rank", shown, sealed, shown === sealed || (await hasMoved())),
  ];
}

function listedDifferences({ history }) {
  const proved = new Map(history.map((event) => [event.event, event]));
  return [...document.querySelectorAll("[data-event]")].map((item) => {
    const event = proved.get(item.dataset.event);
    if (!event) return "It lists an event for which the ledger gave no proof.";
    if (!TYPES.ERASABLE.includes(event.type) || !event.said) return null;
    return differs(`the text of event ${event.index}`, textAt(".said", item), event.said.body ?? event.said.detail);
  });
}

/** Undefined if the page has no such block, and null if it is not JSON. */
function jsonAt(selector) {
  const block = document.querySelector(selector);
  try {
    return block ? JSON.parse(block.textContent) : undefined;
  } catch {
    return null;
  }
}
