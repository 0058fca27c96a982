// Adds what needs a script to a page that reads well without one.

import { hasEd25519 } from "./bytes.js";
import { keepDraft } from "./drafts.js";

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

async function enableSigning() {
  const [forms, { existingKey }] = await Promise.all([import("./forms.js"), import("./keystore.js")]);
  let key;
  try {
    key = await existingKey();
    forms.showFiled(document.getElementById("filed"));
  } catch {
    return; // Storage is blocked, so a key could not be kept. The forms still give the command.
  }
  for (const form of all("[data-sign]")) {
    forms.offerSigning(form);
    swapNotices(form);
  }
  if (key) all(`[data-withdrawable-by="${key.id}"]`).forEach(forms.offerWithdrawal);
}

if (navigator.clipboard) all("[data-copy]").forEach(offerCopying);
try {
  all("[data-draft]").forEach(keepDraft);
} catch {
  // Storage is blocked. The forms work without it.
}
if (all("[data-verify]").length && (await hasEd25519())) {
  await Promise.all([enableVerifying(), enableSigning()]);
}
