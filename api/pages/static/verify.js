// The Verify button: fetch the proofs, check them, and hold the page to them.

import { canonical } from "./bytes.js";
import { element, exclusively, receiptLink, tell } from "./display.js";
import { Problem, ask, askAll } from "./ledger.js";
import {
  Mismatch, ensure, manifestDigest, openCheckpoint, openCover, openLeaf, openPayload, openReceipt, parseLogKey,
} from "./proofs.js";

const AT_ONCE = 50;
const COMMUNITY = ["attestation.filed", "attestation.withdrawn", "report.filed", "report.resolved", "content.redacted"];
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export function offerVerification(form) {
  const box = form.querySelector(".result");
  const check = form.dataset.verify === "run" ? checkRun : checkEvent;
  form.hidden = false;
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    exclusively(form, async () => {
      const given = form.elements.logKey.value.trim();
      const logKey = await parseLogKey(given || document.body.dataset.logKey);
      if (!logKey) return tell(box, "undecided", "Not checked.", "A log key has the form origin+hash+key; this is not one.");
      tell(box, "working", "Checking…");
      try {
        const progress = (done, all) => tell(box, "working", "Checking…", `${done} of ${counted(all, "event")}`);
        const { findings, caveat, receipt } = await check(form.dataset.subject, logKey, progress);
        const whose = given ? "the log key that you gave, " : "this page's own log key, which is yours to compare: ";
        tell(box, "passed", "✓ The proofs hold.", "", element("ul", {}, ...findings.map((text) => element("li", {}, text))));
        if (caveat) box.firstChild.after(element("p", {}, element("strong", {}, caveat)));
        box.append(element("p", {}, `Checked against ${whose}`, element("code", {}, logKey.text)));
        if (receipt) box.append(receiptLink(receipt));
      } catch (error) {
        if (error instanceof Problem) return tell(box, "undecided", "Not checked.", error.message);
        const why = error instanceof Mismatch ? error.message : "The ledger's answer is malformed.";
        tell(box, "failed", "✗ Verification failed.", why);
      }
    });
  });
}

async function checkEvent(id, logKey) {
  const { leaf, statement, checkpoint, receipt } = await provedEvent(id, logKey);
  const findings = [`The log key signed a tree of ${counted(checkpoint.size, "event")}, with this one at index ${leaf.index}.`];
  const shown = document.getElementById("payload");
  if (statement) {
    ensure(shown && canonical(JSON.parse(shown.textContent)) === canonical(statement), "This page shows another statement than was signed.");
    findings.push("The statement on this page is the one that the signer's key signed, and it agrees with its leaf.");
  } else {
    ensure(!shown, "This page shows a statement for which the ledger gave no payload. If it was erased just now, reload the page.");
    findings.push("This event is erased, so its text and signature cannot be checked. Verify the run to check the redaction.");
  }
  return { findings, receipt };
}

async function checkRun(run, logKey, progress) {
  const shown = JSON.parse(document.getElementById("canonical").textContent);
  await checkDigests(shown, run);
  const { events: evidence, scope } = await provedEvidence(run, logKey, progress);
  const events = [...evidence, ...(await provedRest(run, evidence, logKey, progress))];
  const ingestion = events.find(({ leaf }) => leaf.type === "manifest.ingested" && leaf.subject === run);
  ensure(ingestion, "No proved event puts this run in the log.");
  const sameMetadata = canonical(ingestion.statement.predicate.manifest.metadata) === canonical(shown.run.metadata);
  ensure(sameMetadata, "The manifest on this page has other metadata than was signed.");
  const erased = checkErasures(events);
  const findings = [
    `The manifest on this page hashes to ${run}.`,
    `${counted(events.length - erased, "signature")} checked, each on a payload that agrees with its id and leaf.`,
    `${counted(events.length, "inclusion proof")} checked against checkpoints that the log key signed.`,
    ...(erased ? [`${counted(erased, "erased event")}, each named by a later redaction.`] : []),
    scope,
  ];
  return { findings, caveat: describeUnlisted(unlisted(historyOf(run, evidence))) };
}

/** The leaves that belong on a run's timeline: its own, and each revocation that was the first to void a result. */
function historyOf(run, events) {
  const own = events.map(({ leaf }) => leaf).filter((leaf) => leaf.subject === run);
  const revocations = events.filter(({ leaf }) => leaf.type === "key.revoked");
  const voids = (result) => ({ leaf, statement }) =>
    leaf.subject === result.signer && (statement.predicate.distrustFrom ?? Infinity) <= result.index;
  const results = own.filter((leaf) => leaf.type === "rerun.completed");
  return [...own, ...new Set(results.flatMap((result) => revocations.find(voids(result))?.leaf ?? []))];
}

/** Only within the stretch of the log that this page of the timeline stands for. */
function unlisted(history) {
  const listed = new Set([...document.querySelectorAll("#timeline [data-event]")].map((item) => item.dataset.event));
  const bound = (url, name) => Number(new URL(url).searchParams.get(name));
  const older = document.querySelector("#timeline [rel=next]");
  const start = older ? bound(older.href, "events") : 0;
  const end = Math.min(...["at", "events"].map((name) => bound(location.href, name) || Infinity));
  return history.filter(({ event, index }) => start <= index && index < end && !listed.has(event));
}

/** By type, so that a flood of notes cannot bury a retraction. */
function describeUnlisted(leaves) {
  if (!leaves.length) return null;
  const named = [...new Set(leaves.toSorted((a, b) => a.index - b.index).map(({ type }) => type))].map((type) => {
    const alike = leaves.filter((leaf) => leaf.type === type);
    return `${type} (${alike.length === 1 ? `event ${alike[0].index}` : counted(alike.length, "event")})`;
  });
  return `But this page does not list ${counted(leaves.length, "event")} of this run: ${named.join(", ")}. Reload it, in case it is out of date.`;
}

async function checkDigests(shown, run) {
  ensure((await manifestDigest(shown.run)) === run, "The manifest on this page does not hash to the run's digest.");
  for (const role of ["protocol", "environment"].filter((role) => role in shown)) {
    const named = shown.run.spec[`${role}Digest`];
    ensure((await manifestDigest(shown[role])) === named, `The ${role} on this page is not the one that the run names.`);
  }
}

function checkErasures(events) {
  const redactions = events.filter(({ leaf }) => leaf.type === "content.redacted");
  const redactedAt = new Map(redactions.map(({ leaf, statement }) => [statement.predicate.event, leaf.index]));
  const erased = events.filter(({ statement }) => statement === null);
  for (const { leaf } of erased) {
    ensure(redactedAt.get(leaf.event) > leaf.index, `The payload of event ${leaf.index} is missing, and no redaction names it.`);
  }
  return erased.length;
}

/** What else the page lists, each by its receipt: an evidence dossier holds no note, report or redaction. */
async function provedRest(run, evidence, logKey, progress) {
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

async function provedEvidence(run, logKey, progress) {
  try {
    if (!("readOnly" in document.body.dataset)) return await fromDossier(run, logKey, progress);
  } catch (error) {
    // Behind a load balancer, a read-only node may answer for the one that drew the page.
    if (error.code !== "READ_ONLY") throw error;
  }
  return fromReceipts(run, logKey, progress);
}

async function fromDossier(run, logKey, progress) {
  const dossier = await ask(`/v1/runs/${run}/dossier?scope=evidence`);
  const checkpoint = await openCheckpoint(dossier.checkpoint, logKey);
  const cover = await openCover(dossier.cover, run, checkpoint, logKey);
  const events = await inBatches(dossier.events, progress, async (entry) => {
    const leaf = await openLeaf(entry.leaf, entry.proof, checkpoint);
    return { leaf, statement: await openPayload(leaf, entry.payload, logKey.origin) };
  });
  const complete = canonical(events.map(({ leaf }) => leaf.index)) === canonical(cover.indexes);
  ensure(complete, "The dossier does not hold the events that its signed cover lists.");
  const size = checkpoint.size.toLocaleString("en");
  return { events, scope: `The log signed that no event that bears on the run's evidence is left out, as of log size ${size}. Only a full audit can test that.` };
}

/** A read-only node has no key to sign a cover with, but can prove each event. */
async function fromReceipts(run, logKey, progress) {
  const history = (await askAll(`/v1/runs/${run}/history`)).filter(({ type }) => !COMMUNITY.includes(type));
  const events = await inBatches(history, progress, ({ event }) => provedEvent(event, logKey));
  return { events, scope: "This node is read-only and signs no cover, so nothing shows that these are all the run's events." };
}

async function provedEvent(id, logKey) {
  const { receipt, payload } = await ask(`/v1/events/${id}`);
  const { leaf, checkpoint } = await openReceipt(receipt, id, logKey);
  return { leaf, checkpoint, receipt, statement: await openPayload(leaf, payload, logKey.origin) };
}

async function inBatches(items, progress, open) {
  const opened = [];
  for (let start = 0; start < items.length; start += AT_ONCE) {
    if (start > 0) progress(start, items.length);
    opened.push(...(await Promise.all(items.slice(start, start + AT_ONCE).map(open))));
  }
  return opened;
}
