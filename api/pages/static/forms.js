// The note and report forms, and withdrawing one's own note.

import { canonical } from "./bytes.js";
import { element, exclusively, receiptLink, tell } from "./display.js";
import { discardDraft, fill, hasDraft, typedInto } from "./drafts.js";
import { PREFIX, Problem, ask } from "./ledger.js";
import { Mismatch } from "./proofs.js";
import { Outbox, Unconfirmed } from "./signing.js";

const FILED = "kiledger-filed";
const MAY_STILL_ARRIVE =
  "The text that you sent before is not in the log. If you sent it within the last minute it could still arrive, and then both would stand.";
const FORMS = { attest: { type: "attestation.filed", noun: "note" }, report: { type: "report.filed", noun: "report" } };

export function offerSigning(form) {
  const { type, noun } = FORMS[form.dataset.sign];
  const [box, button] = [form.querySelector(".result"), form.querySelector("[value=sign]")];
  const outbox = new Outbox(type, form.dataset.run, form.dataset.size);
  const attempt = (job) => exclusively(form, () => explainingFailure(box, job));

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
    const isEdited = outbox.pending && canonical(outbox.pending.typed) !== canonical(typed);
    const doubt = [checked.doubt, isEdited && MAY_STILL_ARRIVE].filter(Boolean).join(" ");
    if (doubt && doubt !== overruled) {
      const anyway = element("button", { type: "button", className: "quiet" }, "Publish it as written");
      anyway.addEventListener("click", () => attempt(() => publish(doubt)));
      return tell(box, "doubtful", "Not published yet.", doubt, element("p", {}, anyway));
    }
    tell(box, "working", "Signing…");
    const { verb, observed, ...members } = Object.fromEntries(Object.entries(typed).filter(([, text]) => text));
    finish(await outbox.publish({ ...members, ...(observed && { observedNs: checked.observedNs }) }, typed));
  }

  async function preview() {
    const checked = await check(form, box);
    if (!checked) return;
    tell(box, checked.doubt ? "doubtful" : "undecided", "Not published yet.", checked.doubt ?? "Look it over, and press “Sign and publish”.");
  }

  async function resume() {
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

export function offerWithdrawal(note) {
  const button = element("button", { type: "button", className: "quiet" }, "Withdraw my note");
  const box = element("div", { className: "result", role: "status" });
  const { run, event } = note.dataset;
  const outbox = new Outbox("attestation.withdrawn", run, "0", event);
  async function withdraw() {
    tell(box, "working", "Signing…");
    reloadWith("Your note is withdrawn.", (await outbox.publish({ event })).receipt);
  }
  button.addEventListener("click", () => {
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
  const link = element("a", { href: `${PREFIX}/events/${receipt.event.replace("sha256:", "")}` }, `event ${receipt.index}`);
  const detail = element("span", {}, "This browser checked the receipt for ", link, ". No level or rank has changed.");
  tell(box, "passed", `✓ ${done}`, detail, receiptLink(receipt, document.body.dataset.logKey));
  box.focus();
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
  const label = (field) => field.labels[0].firstChild.textContent.trim();
  tell(box, "failed", "Not published.", faulty.map((field) => `${label(field)}: ${checked.errors[field.name]}`).join(" "));
  faulty[0].focus();
  faulty[0].parentElement.scrollIntoView({ block: "center" });
  return null;
}

async function explainingFailure(box, job) {
  try {
    await job();
  } catch (error) {
    if (error instanceof Mismatch) tell(box, "failed", "✗ Sent, but the receipt does not hold.", error.message);
    else if (error instanceof Unconfirmed) tell(box, "failed", "Not confirmed.", `${error.message} Sending it again cannot file it twice.`);
    else if (error instanceof Problem) tell(box, "failed", "Not published.", error.message);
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
