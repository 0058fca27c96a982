// The Verify button. It gathers the proofs and draws a panel from them alone. The tick is for that panel, never for the page.

import { accountOf } from "./account.js";
import { listSeals, provedSeals } from "./certificate.js";
import { eventDifferences, runDifferences } from "./differences.js";
import { element, exclusively, receiptLink, tell } from "./display.js";
import { provedEvent, provedRun } from "./gathering.js";
import { PREFIX, Problem } from "./ledger.js";
import { eventPanel, runPanel } from "./panel.js";
import { Mismatch, ensure, manifestDigest, parseVerifierKey } from "./proofs.js";
import { bare, counted } from "./wording.js";

const ANOTHER_SUBJECT = "This page is about something else than its address names.";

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
  // The address says what to prove. The page only completes a digest that the address shortens.
  const [kind, name] = location.pathname.slice(PREFIX.length).split("/").filter(Boolean);
  const asked = bare(decodeURIComponent(name).toLowerCase());
  const { panel, differences, doubt, remark, receipt } =
    kind === "runs" ? await checkRun(asked, form.dataset, logKey, auditors, progress) : await checkEvent(asked, form.dataset, logKey);
  const whose = given ? "the log key that you gave, " : "this page's own log key, which is yours to compare: ";
  tell(
    box,
    ...outcome(differences, doubt),
    differences.length > 0 && element("ul", { className: "differences" }, [...new Set(differences)].map((text) => element("li", {}, text))),
    remark && element("p", {}, remark),
    element("div", { className: "proved" }, panel, element("p", {}, `Checked against ${whose}`, element("code", {}, logKey.text))),
    receipt && receiptLink(receipt, logKey.text),
  );
}

function outcome(differences, doubt) {
  if (differences.length) return ["failed", "✗ This page differs from the proofs.", "Do not rely on it. The panel below shows what was proved."];
  if (doubt) return ["doubtful", "Proved only in part.", doubt];
  return ["passed", "✓ The proofs hold for this panel.", "Your browser drew it from signed data alone. The tick does not cover the rest of the page."];
}

async function checkEvent(asked, { subject }, logKey) {
  const proved = await provedEvent(subject, logKey);
  ensure(/^[0-9]{1,7}$/.test(asked) ? proved.leaf.index === Number(asked) : bare(subject).startsWith(asked), ANOTHER_SUBJECT);
  return { panel: eventPanel(proved), differences: eventDifferences(proved), receipt: proved.receipt };
}

async function checkRun(asked, { subject: run, size: drawnAt }, logKey, auditors, progress) {
  ensure(bare(run).startsWith(asked), ANOTHER_SUBJECT);
  const at = Number(new URLSearchParams(location.search).get("at")) || null;
  // The seals come first, so that honest events are at least as new as any of them.
  const seals = await listSeals(at);
  const proved = await provedRun(run, logKey, progress);
  const pageSize = at ?? Number(drawnAt);
  if (proved.size < Math.max(pageSize, seals[0]?.size ?? 0)) {
    const why = "The proofs are of an older log than this page or the newest seal, which could hide a retraction.";
    throw proved.coveredAt ? new Mismatch(why) : new Problem(`${why} A read-only node may lag, so try again.`);
  }
  const [account, drawn] = [at ?? proved.size, pageSize].map((size) => accountOf(run, proved.events, size));
  ensure((await manifestDigest(account.ingestion.said.manifest)) === run, "The manifest in the log does not hash to the run's digest.");
  const { sealed, doubt } = await provedSeals(account, seals, logKey, auditors);
  const newer = account.history.length - drawn.history.length;
  return {
    panel: runPanel(account, proved, sealed),
    differences: await runDifferences(drawn, account, sealed[0], proved.hasNotes),
    doubt,
    remark: newer > 0 && `The panel is newer than the page, by ${counted(newer, "event")} of this run. Reload the page to catch up.`,
  };
}
