// The note and report forms, and withdrawing one's own note.

import { element, exclusively, receiptLink, tell } from "./display.js";
import { Problem } from "./ledger.js";
import { Mismatch } from "./proofs.js";
import { parseDurationNs, publish } from "./signing.js";

const FILED = "kiledger-filed";
const FORMS = {
  attest: { type: "attestation.filed", done: "Your note is in the log." },
  report: { type: "report.filed", done: "Your report is in the log." },
};

export function offerSigning(form) {
  const { type, done } = FORMS[form.dataset.sign];
  const box = form.querySelector(".result");
  form.addEventListener("submit", (event) => {
    // To the browser, white space alone fills a required field.
    for (const field of form.querySelectorAll("input, textarea")) field.value = field.value.trim();
    if (!form.reportValidity()) return event.preventDefault();
    if (event.submitter?.value === "command") return;
    event.preventDefault();
    const filled = [...new FormData(form)].filter(([, text]) => text);
    const { verb, observed, ...members } = Object.fromEntries(filled);
    if (observed && !(members.observedNs = parseDurationNs(observed))) {
      form.elements.observed.focus();
      return tell(box, "failed", "Not published.", "Write the measurement like 198.2 us or 3.7 ms, in whole nanoseconds.");
    }
    exclusively(form, () => file(box, done, () => publish(type, form.dataset.run, members), () => form.reset()));
  });
}

export function offerWithdrawal(note) {
  const button = element("button", { type: "button", className: "quiet" }, "Withdraw my note");
  const box = element("div", { className: "result", role: "status" });
  const withdraw = () => publish("attestation.withdrawn", note.dataset.run, { event: note.dataset.event });
  button.addEventListener("click", () => {
    if (!confirm("Withdraw this note? It stays visible, marked as withdrawn. This cannot be undone.")) return;
    exclusively(note, () => file(box, "Your note is withdrawn.", withdraw));
  });
  note.append(element("p", {}, button), box);
}

/** Offer the receipt of what was filed just before this page loaded. */
export function showFiled(box) {
  const filed = JSON.parse(sessionStorage.getItem(FILED));
  if (!filed) return;
  sessionStorage.removeItem(FILED);
  history.scrollRestoration = "auto";
  showReceipt(box, filed.done, filed.receipt);
  box.focus();
}

async function file(box, done, send, clear = () => {}) {
  tell(box, "working", "Signing…");
  let receipt;
  try {
    receipt = await send();
  } catch (error) {
    if (error instanceof Mismatch) return tell(box, "failed", "✗ Sent, but the receipt does not hold.", error.message);
    if (error instanceof Problem) return tell(box, "failed", error.refused ? "Not published." : "Not confirmed.", error.message);
    return tell(box, "failed", "Not published.", "This browser could not keep a signing key. Use the command instead.");
  }
  clear();
  showReceipt(box, done, receipt);
  // The server draws the page again, so that the reader sees what everyone else will.
  sessionStorage.setItem(FILED, JSON.stringify({ done, receipt }));
  history.scrollRestoration = "manual";
  history.replaceState(null, "", location.pathname);
  location.reload();
}

function showReceipt(box, done, receipt) {
  const link = element("a", { href: `/events/${receipt.event.replace("sha256:", "")}` }, `event ${receipt.index}`);
  const detail = element("span", {}, "This browser checked the receipt for ", link, ". No level or rank has changed.");
  tell(box, "passed", `✓ ${done}`, detail, receiptLink(receipt));
}
