// The page "My notes": this browser's keys, and the notes and reports that they signed.

import { fromBase64, textOf } from "./bytes.js";
import { downloadLink, element, eventLink, exclusively, noteCard, outside, quietButton, tag, tell } from "./display.js";
import { TYPES } from "./event_types.js";
import { offerWithdrawal } from "./forms.js";
import { forgetKey, heldKeys, keyFileOf, keyInFile, newKey, useKey } from "./keystore.js";
import { PREFIX, Problem, ask, askAll } from "./ledger.js";
import { inWords } from "./refusals.js";
import { bare, fingerprint, minute } from "./wording.js";

const PAGE_ITEMS = 25;
const KEY_FILE_BYTES = 16 * 1024;
const FORGETTING = "Remove this key from this browser? Unless you have its file, nobody can withdraw its notes afterwards.";
const byId = (id) => document.getElementById(id);

export async function offerMyNotes() {
  byId("make-key").addEventListener("click", () => changeKeys(makeKey));
  byId("load-key").addEventListener("change", ({ target }) => changeKeys(() => loadKey(target)));
  await draw();
}

async function makeKey() {
  await useKey(await newKey({ savable: true }));
  return "New notes are signed with the new key. Save its file now, and keep it private.";
}

async function loadKey(input) {
  const [file] = input.files;
  const key = file?.size <= KEY_FILE_BYTES && (await keyInFile(await file.text()));
  input.value = "";
  if (!key) throw new Problem("That is not a key file that a browser can load. Choose one that this page saved or kiledger keygen made, with no passphrase.");
  // Any script from this server could sign with a loaded key, which must not put a role at risk.
  const hasRole = (await askAll("/v1/events", { subject: key.id })).some(({ type }) => ["key.granted", "ledger.created"].includes(type));
  if (hasRole) throw new Problem("That key has a role in this ledger, so it should stay out of a browser. Use it with the kiledger command.");
  await useKey(key);
  return "New notes are signed with the key that you loaded.";
}

/** `change` gives the sentence that says what it did. */
function changeKeys(change) {
  const box = byId("key-status");
  return exclusively(byId("my-keys"), async () => {
    try {
      tell(box, "passed", "Done.", await change());
    } catch (error) {
      return tell(box, "failed", "Nothing changed.", error instanceof Problem ? inWords(error) : "This browser could not store the key.");
    }
    await draw();
  });
}

async function draw() {
  const [keys, list] = [await heldKeys(), byId("my-list")];
  byId("my-notes-link").hidden = !keys.length;
  byId("key-list").replaceChildren(...(keys.length ? await Promise.all(keys.map(keyCard)) : [element("p", {}, "This browser has no key yet.")]));
  await listing(list, async () => {
    const signed = (await Promise.all(keys.map(({ id }) => askAll("/v1/events", { signer: id })))).flat();
    const events = signed.map((event) => ({ ...event, said: event.payload && JSON.parse(textOf(fromBase64(event.payload))).predicate }));
    const withdrawn = new Set(events.filter(({ type }) => type === "attestation.withdrawn").map(({ said }) => said.event));
    const notes = events.filter(({ type }) => TYPES.ERASABLE.includes(type)).toSorted((a, b) => b.index - a.index);
    return notes.length ? pageOf(notes, withdrawn) : [element("p", {}, "No key in this browser has signed a note or a report.")];
  });
}

async function listing(place, gather) {
  try {
    place.replaceChildren(...(await gather()));
  } catch (error) {
    if (!(error instanceof Problem)) throw error;
    place.replaceChildren(element("p", { className: "notice warning" }, `Your notes could not be listed. ${inWords(error)} Reload the page.`));
  }
}

async function keyCard(key) {
  const name = `kiledger-${fingerprint(key.id).slice(0, 8)}.key`;
  const kept = key.pair.isFromFile ? "It was loaded from a file." : "It cannot be saved, so it is lost with this browser's data.";
  const use = () => changeKeys(() => useKey(key).then(() => "New notes are signed with that key."));
  const forget = () => confirm(FORGETTING) && changeKeys(() => forgetKey(key).then(() => "The key is removed from this browser."));
  return element(
    "article",
    { className: "note" },
    element("header", {}, element("strong", {}, "Key ", element("code", {}, fingerprint(key.id))), " ", key.isInUse ? tag("signs new notes", "good") : tag("kept to withdraw its notes")),
    element("p", {}, key.privateKey.extractable ? [downloadLink("Save the key file", name, await keyFileOf(key)), ". Whoever has that file can sign as you."] : kept),
    element("p", { className: "actions" }, !key.isInUse && quietButton("Sign with this key", use), quietButton("Remove from this browser", forget)),
  );
}

/** The first notes, and a button for the rest. */
async function pageOf(notes, withdrawn) {
  const shown = notes.slice(0, PAGE_ITEMS);
  const runs = await Promise.all([...new Set(shown.map(({ subject }) => subject))].map((run) => ask(`/v1/runs/${run}`)));
  const reported = new Set(shown.filter(({ type }) => type === "report.filed").map(({ subject }) => subject));
  const reports = (await Promise.all([...reported].map((run) => askAll("/v1/reports", { run })))).flat();
  const cards = shown.map((note) => {
    const report = reports.find(({ event }) => event === note.event);
    const state = report?.state ?? (withdrawn.has(note.event) ? "withdrawn" : note.said ? "standing" : "erased");
    return myNote(note, state, runs.find(({ digest }) => digest === note.subject).identity, report?.resolution?.note);
  });
  if (notes.length === shown.length) return cards;
  const rest = element("div", {}, quietButton("Show older ones", () => exclusively(rest, () => listing(rest, () => pageOf(notes.slice(PAGE_ITEMS), withdrawn)))));
  return [...cards, rest];
}

function myNote(note, state, { title, name }, answer) {
  const run = element("a", { href: `${PREFIX}/runs/${bare(note.subject)}` }, outside(title || name));
  const card = noteCard(
    note.said,
    [state],
    answer && element("p", { className: "hint" }, "A maintainer answered: ", outside(answer)),
    element("p", { className: "byline" }, "On ", run, ` · key ${fingerprint(note.signer)} · ${minute(note.recordedAt)} · `, eventLink(note)),
  );
  if (state === "standing" && !("readOnly" in document.body.dataset)) offerWithdrawal(card, { run: note.subject, event: note.event, signer: note.signer });
  return card;
}
