// Adds what needs a script to a page that reads well without one.

import { hasEd25519 } from "./bytes.js";
import { keepDraft } from "./drafts.js";
import { heldKeys } from "./keystore.js";

const all = (selector) => document.querySelectorAll(selector);

function offerCopying(button) {
  const label = button.textContent;
  button.hidden = false;
  button.addEventListener("click", async () => {
    const text = document.getElementById(button.dataset.copy).textContent;
    button.textContent = await navigator.clipboard.writeText(text).then(() => "Copied", () => "Could not copy");
    setTimeout(() => (button.textContent = label), 2000);
  });
}

function swapNotices(part) {
  for (const each of part.querySelectorAll("[data-with-crypto]")) each.hidden = false;
  for (const each of part.querySelectorAll("[data-without-crypto]")) each.hidden = true;
}

async function enableVerifying() {
  const { offerVerification } = await import("./verify.js");
  for (const form of all("[data-verify]")) {
    offerVerification(form);
    swapNotices(form.parentElement);
  }
}

async function enableSigning(keys) {
  const forms = await import("./forms.js");
  forms.showFiled(document.getElementById("filed"));
  for (const form of all("[data-sign]")) {
    forms.offerSigning(form);
    swapNotices(form);
  }
  for (const note of all("[data-withdrawable-by]")) {
    const { run, event, withdrawableBy: signer } = note.dataset;
    if (keys.some(({ id }) => id === signer)) forms.offerWithdrawal(note, { run, event, signer });
  }
  for (const page of all("#my-notes")) {
    swapNotices(page);
    await (await import("./my_notes.js")).offerMyNotes();
  }
}

if (navigator.clipboard) all("[data-copy]").forEach(offerCopying);
try {
  all("[data-draft]").forEach(keepDraft);
} catch {
  // Storage is blocked. The forms work without it.
}
if (await hasEd25519()) {
  // If storage is blocked, a key could not be kept. The forms then still give the command.
  const keys = await heldKeys().catch(() => null);
  if (keys?.length) document.getElementById("my-notes-link").hidden = false;
  await Promise.all([all("[data-verify]").length && enableVerifying(), keys && all("#filed").length && enableSigning(keys)]);
}
