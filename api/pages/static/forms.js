// The note and report forms, and withdrawing one's own note.

import { canonical } from "./bytes.js";
import { element, eventLink, exclusively, quietButton, receiptLink, tell } from "./display.js";
import { discardDraft, fill, hasDraft, typedInto } from "./drafts.js";
import { heldKeys, ownKey } from "./keystore.js";
import { Problem, ask, askAll } from "./ledger.js";
import { Mismatch } from "./proofs.js";
import { inWords, labelOf } from "./refusals.js";
import { Outbox, Unconfirmed } from "./signing.js";

const FILED = "kiledger-filed";
const MAY_STILL_ARRIVE =
  "The text that you sent before is not in the log. If you sent it within the last minute it could still arrive, and then both would stand.";
const FORMS = {
  attest: {
    type: "attestation.filed",
    noun: "note",
    content: ["kind", "body", "author", "evidenceUrl", "observedNs", "environmentSummary", "artifactDigest"],
    standing: async (run, signer) => (await askAll(`/v1/runs/${run}/attestations`, { signer })).filter(({ withdrawn }) => !withdrawn),
  },
  report: {
    type: "report.filed",
    noun: "report",
    content: ["reason", "detail", "evidenceUrl"],
    standing: async (run, signer) => (await askAll("/v1/reports", { run, state: "open" })).filter((report) => report.signer === signer),
  },
};

export function offerSigning(form) {
  const { type, noun } = FORMS[form.dataset.sign];
  const [box, button] = [form.querySelector(".result"), form.querySelector("[value=sign]")];
  const outbox = new Outbox(type, form.dataset.run, form.dataset.size);
  // Tabs take turns, so that two cannot both find that a note is new.
  const attempt = (job) => exclusively(form, () => explainingFailure(box, () => navigator.locks.request(outbox.name, job), form));

  function finish({ typed, receipt }) {
    const isAll = !hasDraft(form) || canonical(typed) === canonical(typedInto(form));
    if (isAll) discardDraft(form);
    const rest = "What you changed since is not published, and is still in the form.";
    reloadWith(isAll ? `Your ${noun} is in the log.` : `Your earlier ${noun} did reach the log. ${rest}`, receipt);
  }

  async function publish(overruled) {
    const typed = trimmed(form);
    const settled = await outbox.settle();
    if (settled) return finish(settled);
    const checked = await check(form, box);
    if (!checked) return;
    const { verb, observed, ...given } = Object.fromEntries(Object.entries(typed).filter(([, text]) => text));
    const members = { ...given, ...(observed && { observedNs: checked.observedNs }) };
    const same = await filedBefore(form.dataset, members);
    if (same) return tell(box, "undecided", "Not published again.", [`You already filed this ${noun} as `, eventLink(same), ", and it still stands."]);
    const isEdited = outbox.pending && canonical(outbox.pending.typed) !== canonical(typed);
    const doubt = [checked.doubt, isEdited && MAY_STILL_ARRIVE].filter(Boolean).join(" ");
    if (doubt && doubt !== overruled) {
      const anyway = quietButton("Publish it as written", () => attempt(() => publish(doubt)));
      return tell(box, "doubtful", "Not published yet.", doubt, element("p", {}, anyway));
    }
    tell(box, "working", "Signing…");
    finish(await outbox.publish(await ownKey(), members, typed));
  }

  async function preview() {
    const checked = await check(form, box);
    if (!checked) return;
    tell(box, checked.doubt ? "doubtful" : "undecided", "Not published yet.", checked.doubt ?? "Look it over, and press “Sign and publish”.");
  }

  async function resume() {
    if (!outbox.pending) return; // Another tab settled it while this one waited for its turn.
    if (!hasDraft(form)) fill(form, outbox.pending.typed);
    const settled = await outbox.settle();
    if (settled) return finish(settled);
    tell(box, "undecided", "Not published.", `Your ${noun} has not reached the log. It is safe to send it again.`);
  }

  button.addEventListener("click", () => attempt(publish));
  form.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.isComposing || !event.target.matches("input, select")) return;
    event.preventDefault();
    attempt(preview);
  });
  form.addEventListener("submit", (event) => trimmed(form) && !form.reportValidity() && event.preventDefault());
  if (outbox.pending) attempt(resume);
}

export function offerWithdrawal(note, { run, event, signer }) {
  const box = element("div", { className: "result", role: "status" });
  const outbox = new Outbox("attestation.withdrawn", run, "0", event);
  async function withdraw() {
    tell(box, "working", "Signing…");
    const key = (await heldKeys()).find(({ id }) => id === signer);
    if (!key) throw new Problem("This browser no longer has the key that signed this note.");
    reloadWith("Your note is withdrawn.", (await outbox.publish(key, { event })).receipt);
  }
  const button = quietButton("Withdraw my note", () => {
    if (!confirm("Withdraw this note? It stays visible, marked as withdrawn. This cannot be undone.")) return;
    exclusively(note, () => explainingFailure(box, withdraw));
  });
  note.append(element("p", {}, button), box);
}

/** Offer the receipt of what was filed just before this page loaded. */
export function showFiled(box) {
  const { done, receipt } = JSON.parse(sessionStorage.getItem(FILED)) ?? {};
  if (!receipt) return;
  sessionStorage.removeItem(FILED);
  history.scrollRestoration = "auto";
  const detail = element("span", {}, "This browser checked the receipt for ", eventLink(receipt), ". No level or rank has changed.");
  tell(box, "passed", `✓ ${done}`, detail, receiptLink(receipt, document.body.dataset.logKey));
  box.focus();
}

/** A standing note or open report that says the same, signed by any key of this browser. */
async function filedBefore({ sign, run }, members) {
  const { content, standing } = FORMS[sign];
  const earlier = await Promise.all((await heldKeys()).map(({ id }) => standing(run, id)));
  return earlier.flat().find((each) => content.every((name) => (each[name] ?? null) === (members[name] ?? null)));
}

/** The browser would accept a required field that holds only white space. */
function trimmed(form) {
  for (const field of form.querySelectorAll("input, textarea")) field.value = field.value.trim();
  return typedInto(form);
}

/** The server checks the form. If it finds errors, each is shown beside its field and nothing is returned. */
async function check(form, box) {
  const typed = trimmed(form);
  if (!form.reportValidity()) return null;
  tell(box, "working", "Checking…");
  const checked = await ask(`/runs/${form.dataset.run}/check`, new URLSearchParams(typed));
  const fields = [...form.querySelectorAll("[aria-describedby]")];
  for (const field of fields) {
    field.ariaInvalid = String(field.name in checked.errors);
    document.getElementById(`${field.id}-error`).textContent = checked.errors[field.name] ?? "";
  }
  const faulty = fields.filter((field) => field.name in checked.errors);
  if (!faulty.length) return checked;
  tell(box, "failed", "Not published.", faulty.map((field) => `${labelOf(field)}: ${checked.errors[field.name]}`).join(" "));
  faulty[0].focus();
  faulty[0].parentElement.scrollIntoView({ block: "center" });
  return null;
}

async function explainingFailure(box, job, form) {
  try {
    await job();
  } catch (error) {
    if (error instanceof Mismatch) tell(box, "failed", "✗ Sent, but the receipt does not hold.", error.message);
    else if (error instanceof Unconfirmed) tell(box, "failed", "Not confirmed.", `${inWords(error.cause, form)} Sending it again cannot file it twice.`);
    else if (error instanceof Problem) tell(box, "failed", "Not published.", inWords(error, form));
    else tell(box, "failed", "Not published.", "This browser could not keep a signing key. Use the command instead.");
  }
}

/** The server draws the page again, so that the reader sees what everyone else will. */
function reloadWith(done, receipt) {
  sessionStorage.setItem(FILED, JSON.stringify({ done, receipt }));
  history.scrollRestoration = "manual";
  history.replaceState(null, "", location.pathname);
  location.reload();
}
