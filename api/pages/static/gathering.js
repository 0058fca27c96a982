// Fetching a run's events with their proofs. Only what has been checked leaves this module.

import { canonical } from "./bytes.js";
import { TYPES } from "./event_types.js";
import { ask, askAll } from "./ledger.js";
import { ensure, openCheckpoint, openCover, openLeaf, openPayload, openReceipt } from "./proofs.js";

const AT_ONCE = 50;

/** Gives how many events are erased. */
export function checkErasures(events) {
  const redactions = events.filter(({ leaf }) => leaf.type === "content.redacted");
  const redactedAt = new Map(redactions.map(({ leaf, statement }) => [statement.predicate.event, leaf.index]));
  const erased = events.filter(({ statement }) => statement === null);
  for (const { leaf } of erased) {
    ensure(redactedAt.get(leaf.event) > leaf.index, `The payload of event ${leaf.index} is missing, and no redaction names it.`);
  }
  return erased.length;
}

/** Prove the notes, reports and redactions on the page by their receipts, since an evidence dossier holds none. */
export async function provedRest(run, evidence, logKey, progress) {
  const listed = [...document.querySelectorAll("[data-event]")].flatMap(({ dataset }) => [dataset.event, dataset.redaction]);
  const rest = new Set(listed.filter((id) => id && !evidence.some(({ leaf }) => leaf.event === id)));
  return inBatches([...rest], progress, async (id) => {
    const proved = await provedEvent(id, logKey).catch((error) => {
      if (![404, 422].includes(error.status)) throw error;
    });
    ensure(proved?.leaf.subject === run, "This page lists an event for which the ledger gave no proof.");
    return proved;
  });
}

/** `at` is a permalink's log size, or null for the present. */
export async function provedEvidence(run, at, logKey, progress) {
  try {
    if (!("readOnly" in document.body.dataset)) return await fromDossier(run, at, logKey, progress);
  } catch (error) {
    // Behind a load balancer, a read-only node may answer for the one that drew the page.
    if (error.code !== "READ_ONLY") throw error;
  }
  return fromReceipts(run, at, logKey, progress);
}

async function fromDossier(run, at, logKey, progress) {
  const dossier = await ask(`/v1/runs/${run}/dossier?scope=evidence${at ? `&at=${at}` : ""}`);
  const checkpoint = await openCheckpoint(dossier.checkpoint, logKey);
  const cover = await openCover(dossier.cover, run, at, checkpoint, logKey);
  const events = await inBatches(dossier.events, progress, async (entry) => {
    const leaf = await openLeaf(entry.leaf, entry.proof, checkpoint);
    return { leaf, statement: await openPayload(leaf, entry.payload, logKey.name) };
  });
  const complete = canonical(events.map(({ leaf }) => leaf.index)) === canonical(cover.indexes);
  ensure(complete, "The dossier does not hold the events that its signed cover lists.");
  const size = cover.at.toLocaleString("en");
  return { events, scope: `The log signed a statement that no event affecting the run's evidence is left out, as of log size ${size}. Only a full audit can test that.` };
}

/** A read-only node has no key to sign a cover with, but can prove each event. */
async function fromReceipts(run, at, logKey, progress) {
  const history = (await askAll(`/v1/runs/${run}/history`, at ? { at } : {})).filter(({ type }) => !TYPES.COMMUNITY.includes(type));
  const events = await inBatches(history, progress, ({ event }) => provedEvent(event, logKey));
  return { events, scope: "This node is read-only and signs no cover, so nothing shows that these are all the run's events." };
}

export async function provedEvent(id, logKey) {
  const { receipt, payload } = await ask(`/v1/events/${id}`);
  const { leaf, checkpoint } = await openReceipt(receipt, id, logKey);
  return { leaf, checkpoint, receipt, statement: await openPayload(leaf, payload, logKey.name) };
}

async function inBatches(items, progress, open) {
  const opened = [];
  for (let start = 0; start < items.length; start += AT_ONCE) {
    if (start > 0) progress(start, items.length);
    opened.push(...(await Promise.all(items.slice(start, start + AT_ONCE).map(open))));
  }
  return opened;
}
