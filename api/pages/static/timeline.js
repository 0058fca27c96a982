// Finding the proved events that a run's timeline leaves out.

import { counted } from "./display.js";

// However many notes a run has, the first page of its timeline lists this many of its other events.
const LANDMARKS = 100;

/** A sentence that names the missing events, or null. Only the timeline's first page is checked. */
export function findUnlisted(run, evidence) {
  if (new URLSearchParams(location.search).has("events")) return null;
  const listed = new Set([...document.querySelectorAll("#timeline [data-event]")].map((item) => item.dataset.event));
  const due = historyOf(run, evidence).filter(({ type }) => type !== "manifest.ingested").toSorted((a, b) => a.index - b.index);
  return describeUnlisted(due.slice(-LANDMARKS).filter(({ event }) => !listed.has(event)));
}

/** The leaves that belong on a run's timeline: its own, and each revocation that was the first to void a result. */
export function historyOf(run, events) {
  const own = events.map(({ leaf }) => leaf).filter((leaf) => leaf.subject === run);
  const isVoidedBefore = (result, revocation) =>
    events.some(({ leaf, statement }) => leaf.type === "rerun.voided" && leaf.index < revocation.index && statement.predicate.request === result.statement.predicate.request);
  const revocations = events.filter(({ leaf }) => leaf.type === "key.revoked");
  const voids = (result) => ({ leaf, statement }) =>
    leaf.subject === result.leaf.signer && (statement.predicate.distrustFrom ?? Infinity) <= result.leaf.index && !isVoidedBefore(result, leaf);
  const results = events.filter(({ leaf }) => leaf.subject === run && leaf.type === "rerun.completed");
  return [...own, ...new Set(results.flatMap((result) => revocations.find(voids(result))?.leaf ?? []))];
}

/** Groups them by type, so that a flood of notes cannot bury a retraction. */
function describeUnlisted(leaves) {
  if (!leaves.length) return null;
  const named = [...new Set(leaves.map(({ type }) => type))].map((type) => {
    const alike = leaves.filter((leaf) => leaf.type === type);
    return `${type} (${alike.length === 1 ? `event ${alike[0].index}` : counted(alike.length, "event")})`;
  });
  return `But this page does not list ${counted(leaves.length, "event")} of this run: ${named.join(", ")}. Reload it, in case it is out of date.`;
}
