// The Verify button: gather the proofs, compare the page with them, and print what they prove.

import { checkCertificate } from "./certificate.js";
import { counted, element, exclusively, receiptLink, tell } from "./display.js";
import { checkErasures, provedEvent, provedEvidence, provedRest } from "./gathering.js";
import { Problem } from "./ledger.js";
import { Mismatch, ensure, parseVerifierKey } from "./proofs.js";
import { checkAddress, checkDigests, checkEventPage, checkListed, checkManifest, checkNotices, checkReruns } from "./shown.js";
import { findUnlisted } from "./timeline.js";

export function offerVerification(form) {
  const box = form.querySelector(".result");
  form.hidden = false;
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    exclusively(form, async () => {
      try {
        await verify(form, box);
      } catch (error) {
        if (error instanceof Problem) return tell(box, "undecided", "Not checked.", error.message);
        tell(box, "failed", "✗ Verification failed.", error instanceof Mismatch ? error.message : "The ledger's answer is malformed.");
      }
    });
  });
}

async function verify(form, box) {
  const given = form.elements.logKey.value.trim();
  const named = new Set(form.elements.auditors?.value.split(/[\s,]+/).filter(Boolean));
  const [logKey, ...auditors] = await Promise.all([given || document.body.dataset.logKey, ...named].map(parseVerifierKey));
  if (!logKey) throw new Problem("A log key has the form origin+hash+key; this is not one.");
  if (auditors.includes(null)) throw new Problem("An auditor's key has the form name+hash+key; one of these does not.");
  tell(box, "working", "Checking…");
  const progress = (done, all) => tell(box, "working", "Checking…", `${done} of ${counted(all, "event")}`);
  const { subject, size } = form.dataset;
  const at = Number(new URLSearchParams(location.search).get("at")) || null;
  checkAddress(subject);
  const { findings, caveats = [], unproved, unsealed, receipt } =
    form.dataset.verify === "run"
      ? await checkRun({ run: subject, size: at ?? Number(size), at }, logKey, auditors, progress)
      : await checkEvent(subject, logKey);
  const whose = given ? "the log key that you gave, " : "this page's own log key, which is yours to compare: ";
  tell(
    box,
    ...(unproved ? ["doubtful", "The proofs hold, but not for all that this page shows."] : ["passed", `✓ The proofs hold${unsealed ? " for the result and the events" : ""}.`]),
    "",
    ...caveats.filter(Boolean).map((text) => element("p", {}, element("strong", {}, text))),
    element("ul", {}, ...findings.map((text) => element("li", {}, text))),
    element("p", {}, `Checked against ${whose}`, element("code", {}, logKey.text)),
    ...(receipt ? [receiptLink(receipt, logKey.text)] : []),
  );
}

async function checkEvent(id, logKey) {
  const { leaf, statement, checkpoint, receipt } = await provedEvent(id, logKey);
  const included = `The log key signed a tree of ${counted(checkpoint.size, "event")} that holds it.`;
  return { findings: [...checkEventPage(leaf, statement), ...checkReruns([{ leaf, statement }]), included], receipt };
}

async function checkRun(page, logKey, auditors, progress) {
  const { run } = page;
  const manifests = await checkDigests(run);
  const { events: evidence, scope } = await provedEvidence(run, page.at, logKey, progress);
  const events = [...evidence, ...(await provedRest(run, evidence, logKey, progress))];
  const own = (type) => evidence.findLast(({ leaf }) => leaf.type === type && leaf.subject === run && leaf.index < page.size);
  const ingestion = own("manifest.ingested");
  ensure(ingestion, "No proved event puts this run in the log.");
  const { metadata } = own("manifest.corrected")?.statement.predicate ?? ingestion.statement.predicate.manifest;
  const [result, erased, notes] = [checkManifest(manifests, metadata), checkErasures(events), checkListed(events)];
  const [notices, reruns, unlisted] = [checkNotices(own), checkReruns(evidence), findUnlisted(run, evidence)];
  const sealed = await checkCertificate({ ...page, index: ingestion.leaf.index }, evidence, logKey, auditors);
  const findings = [
    result,
    `Its manifest hashes to ${run}, and was entered in event ${ingestion.leaf.index} by the key ${ingestion.leaf.signer}.`,
    ...notices,
    ...sealed.findings,
    ...reruns,
    ...notes,
    `${counted(events.length - erased, "signature")} and ${counted(events.length, "inclusion proof")} checked.`,
    ...(erased ? [`${counted(erased, "erased event")}, each named by a later redaction.`] : []),
    scope,
  ];
  return { findings, caveats: [sealed.caveat, unlisted], unproved: sealed.unproved || unlisted, unsealed: sealed.unsealed };
}
