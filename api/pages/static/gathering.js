// Fetching a run's events with their proofs. Only what has been checked leaves this module, and none of it is from the page.

import { canonical } from "./bytes.js";
import { TYPES } from "./event_types.js";
import { ask, askAll, askText } from "./ledger.js";
import { ensure, openCheckpoint, openCover, openLeaf, openPayload, openReceipt } from "./proofs.js";

const AT_ONCE = 50;
/** Anyone can file notes, so a run with more events than this is proved without them. */
export const MOST_EVENTS = 500;

/**
 * The run's `events` in log order, as of the log's present `size`, with those about the keys and manifests that it names.
 * `coveredAt` is when the log signed that none is left out, or null. `hasNotes` is false if they were too many.
 */
export async function provedRun(run, logKey, progress) {
  const history = await ask(`/v1/runs/${run}/history?limit=${MOST_EVENTS}`);
  const hasNotes = history.next === null;
  const gathered = await fromDossierOrReceipts(run, hasNotes, logKey, progress);
  // No dossier holds a vouch or a ban. The history only says where to look for them.
  const marked = history.items.filter(({ vouched, banned }) => hasNotes && (vouched || banned)).map(({ signer }) => signer);
  const all = [...gathered.events, ...(await provedAbout(marked, gathered.size, logKey, progress))];
  const events = [...new Map(all.map((event) => [event.leaf.index, event])).values()].toSorted((a, b) => a.leaf.index - b.leaf.index);
  checkErasures(events);
  return { ...gathered, events, hasNotes };
}

export async function provedEvent(id, logKey) {
  const { receipt, payload } = await ask(`/v1/events/${id}`);
  const { leaf, checkpoint } = await openReceipt(receipt, id, logKey);
  return { leaf, checkpoint, receipt, statement: await openPayload(leaf, payload, logKey.name) };
}

function checkErasures(events) {
  const redactions = events.filter(({ leaf }) => leaf.type === "content.redacted");
  const redactedAt = new Map(redactions.map(({ leaf, statement }) => [statement.predicate.event, leaf.index]));
  for (const { leaf } of events.filter(({ statement }) => statement === null)) {
    ensure(redactedAt.get(leaf.event) > leaf.index, `The payload of event ${leaf.index} is missing, and no redaction names it.`);
  }
}

async function fromDossierOrReceipts(...wanted) {
  try {
    if (!("readOnly" in document.body.dataset)) return await fromDossier(...wanted);
  } catch (error) {
    // Behind a load balancer, a read-only node may answer for the one that drew the page.
    if (error.code !== "READ_ONLY") throw error;
  }
  return fromReceipts(...wanted);
}

async function fromDossier(run, hasNotes, logKey, progress) {
  const dossier = await ask(`/v1/runs/${run}/dossier${hasNotes ? "" : "?scope=evidence"}`);
  const checkpoint = await openCheckpoint(dossier.checkpoint, logKey);
  const cover = await openCover(dossier.cover, run, hasNotes ? "all" : "evidence", checkpoint, logKey);
  const events = await inBatches(dossier.events, progress, async (entry) => {
    const leaf = await openLeaf(entry.leaf, entry.proof, checkpoint);
    return { leaf, statement: await openPayload(leaf, entry.payload, logKey.name) };
  });
  const complete = canonical(events.map(({ leaf }) => leaf.index)) === canonical(cover.indexes);
  ensure(complete, "The dossier does not hold the events that its signed cover lists.");
  return { events, size: checkpoint.size, coveredAt: cover.issuedAt };
}

/** A read-only node has no key to sign a cover with, but can prove each event. */
async function fromReceipts(run, hasNotes, logKey, progress) {
  const { size } = await openCheckpoint(await askText("/checkpoint"), logKey);
  const history = (await askAll(`/v1/runs/${run}/history`, { at: size })).filter(({ type }) => hasNotes || !TYPES.COMMUNITY.includes(type));
  const own = await inBatches(history, progress, ({ event }) => provedEvent(event, logKey));
  const named = own.flatMap(({ statement }) => statement?.predicate.runner ?? statement?.predicate.manifest?.spec.environmentDigest ?? []);
  return { events: [...own, ...(await provedAbout(named, size, logKey, progress))], size, coveredAt: null };
}

async function provedAbout(subjects, at, logKey, progress) {
  const listed = await inBatches([...new Set(subjects)], progress, (subject) => askAll("/v1/events", { subject, at }));
  return inBatches(listed.flat(), progress, ({ event }) => provedEvent(event, logKey));
}

async function inBatches(items, progress, open) {
  const opened = [];
  for (let start = 0; start < items.length; start += AT_ONCE) {
    if (start > 0) progress(start, items.length);
    opened.push(...(await Promise.all(items.slice(start, start + AT_ONCE).map(open))));
  }
  return opened;
}
