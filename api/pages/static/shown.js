// Compares what the page shows with what was proved. Each check returns the proved facts in words, or throws a Mismatch.

import { canonical } from "./bytes.js";
import { PREFIX } from "./ledger.js";
import { ensure, manifestDigest } from "./proofs.js";

const NS_PER_UNIT = { s: 1e9, ms: 1e6, "µs": 1e3, us: 1e3, ns: 1 };
// These five must match the values that the server uses to draw the page.
const DECEPTIVE = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]/g;
const NOT_LISTED = ["origin", "publicKey", "nonce", "author", "manifest", "run", "environment", "samplesNs"];
const UNSAID = ["unspecified", "reported", "latency"];
const LISTED_FACTS = 80;
const CHECK_LABELS = { isolation: ["sandbox", "user", "none"], referee: ["passed", "failed", "none"] };

const NOTICES = { retracted: "run.retracted", superseded: "run.superseded", corrected: "manifest.corrected" };

const defused = (text) => text.replace(DECEPTIVE, "\ufffd");
const plain = (text) => defused(text).replace(/\s+/g, " ").trim();
const quoted = (text) => `“${defused(text)}”`;
const words = (code) => code?.replaceAll("_", " ");
const fingerprint = (keyId) => keyId.slice("sha256:".length, "sha256:".length + 20);
const minute = (time) => `${time.slice(0, 10)} ${time.slice(11, 16)} UTC`;

/** The text of every match, joined, so that a second, false copy of a fact also counts as a difference. */
export function textAt(selector, within = document) {
  return plain([...within.querySelectorAll(selector)].map((each) => each.textContent).join(" "));
}

function ensureShown(what, shown, proved, agrees = shown === plain(proved ?? "")) {
  const said = (text) => (text ? quoted(text) : "nothing");
  ensure(agrees, `This page shows ${said(shown)} as ${what}, but what was signed is ${said(proved)}.`);
}

function describeQuantity(value, unit) {
  if (!(unit in NS_PER_UNIT)) return `${value.toLocaleString("en", { maximumFractionDigits: 20 })} ${unit.replace(/_s$/, "/s")}`;
  const nanoseconds = Number((value * NS_PER_UNIT[unit]).toPrecision(4));
  const name = Object.keys(NS_PER_UNIT).find((each) => nanoseconds >= NS_PER_UNIT[each]) ?? "ns";
  return `${name === "ns" ? nanoseconds : (nanoseconds / NS_PER_UNIT[name]).toPrecision(4)} ${name}`;
}

/** Compares numbers and not text, since a half may be rounded either way. A duration is shown to four digits. */
function ensureQuantity(what, shown, value, unit) {
  const [digits, ...name] = shown.split(" ");
  const number = Number(digits.replaceAll(",", ""));
  const proved = value * NS_PER_UNIT[unit];
  const agrees =
    unit in NS_PER_UNIT
      ? Math.abs(number * NS_PER_UNIT[name.join(" ")] - proved) <= 0.50001 * 10 ** (Math.floor(Math.log10(Math.abs(proved))) - 3)
      : number === value && name.join(" ") === plain(unit.replace(/_s$/, "/s"));
  ensureShown(what, shown, describeQuantity(value, unit), agrees);
}

function primaryOf({ timing, measurements }) {
  if (!timing) return measurements?.[0];
  const { mean, median } = timing.latencyNs;
  const statistic = timing.primaryStatistic;
  return { metric: "latency", statistic, value: statistic === "mean" ? (mean ?? median) : (median ?? mean), unit: "ns" };
}

/** The page must be about the run or event that its address names. */
export function checkAddress(subject) {
  const asked = decodeURIComponent(location.pathname.slice(PREFIX.length).split("/")[2]).toLowerCase().replace("sha256:", "");
  const isIndex = /^[0-9]{1,7}$/.test(asked);
  ensure(isIndex ? textAt(".eyebrow") === `Event ${Number(asked)}` : subject.startsWith(`sha256:${asked}`), "This page is about something else than its address names.");
  ensureShown("the digest", textAt("#digest"), subject);
}

/** Gives the manifests on the page, once they are known to have their digests. */
export async function checkDigests(run) {
  const shown = JSON.parse(document.getElementById("canonical").textContent);
  ensure((await manifestDigest(shown.run)) === run, "The manifest on this page does not hash to the run's digest.");
  for (const role of ["protocol", "environment"].filter((role) => role in shown)) {
    const named = shown.run.spec[`${role}Digest`];
    ensure((await manifestDigest(shown[role])) === named, `The ${role} on this page is not the one that the run names.`);
  }
  return shown;
}

/** `metadata` is the one in force. */
export function checkManifest({ run: manifest, environment }, metadata) {
  ensure(canonical(metadata) === canonical(manifest.metadata), "The manifest on this page has other metadata than was signed.");
  const [title, { status }, primary] = [metadata.title || metadata.name, manifest.spec, primaryOf(manifest.spec)];
  ensureShown("the title", textAt("h1"), title);
  ensureShown("the description", textAt("h1 + .intro"), metadata.description);
  ensureShown("the status", textAt("#correctness > p strong"), words(status));
  ensure(["passed", "valid"].includes(status) || textAt("#failed"), "This page does not say that the run failed.");
  if (primary) ensureQuantity("the result", textAt(".headline strong"), primary.value, primary.unit);
  else ensureShown("the result", textAt(".headline strong"), "not measured");
  const measure = [primary?.statistic, primary?.metric].filter((part) => part && !UNSAID.includes(part)).map(words).join(" ").replace(/ tps$/, "");
  const hardware = environment?.spec.hardware.product ?? manifest.spec.topology?.acceleratorModel;
  ensureShown("the statistic", textAt(".headline .measure"), measure.toLowerCase());
  ensureShown("the hardware", textAt(".eyebrow bdi"), hardware);
  for (const row of document.querySelectorAll("#measurements > .facts > div")) {
    const value = manifest.spec.timing?.latencyNs[textAt("dt", row).replace("latency · ", "")];
    if (typeof value === "number") ensureQuantity(textAt("dt", row), textAt("dd bdi", row), value, "ns");
  }
  const result = primary ? `the result ${describeQuantity(primary.value, primary.unit)} ${measure}`.trim() : "no result";
  return `${quoted(title)} has ${result} on ${defused(hardware)}, and the status ${words(status)}.`;
}

/** The notices at the top. `newest` finds the run's last proved event of a type. */
export function checkNotices(newest) {
  return Object.entries(NOTICES).flatMap(([id, type]) => {
    const [event, undone] = [newest(type), id !== "corrected" && newest("run.reinstated")];
    const holds = Boolean(event) && !(undone && undone.leaf.index > event.leaf.index);
    ensure(holds === Boolean(textAt(`#${id}`)), `By the proved events this run is ${holds ? "" : "not "}${id}, but this page says otherwise.`);
    if (!holds) return [];
    const { reason } = event.statement.predicate;
    if (textAt(`#${id} bdi`)) ensureShown(`the reason that it was ${id}`, textAt(`#${id} bdi`), reason);
    return [`It was ${id} in event ${event.leaf.index}, for the reason ${quoted(reason)}.`];
  });
}

function provedResult(events, index) {
  const event = events.find(({ leaf }) => leaf.index === Number(index));
  ensure(event?.leaf.type === "rerun.completed", "This page lists a rerun for which the ledger gave no proof.");
  return event;
}

/** Like the server, this ignores a label with an unknown value. */
const statedCheck = ({ labels }, name) => CHECK_LABELS[name].find((word) => word === labels?.[name]);

/** What a runner says was checked. */
function checkRunnersWord(block, { leaf, statement }) {
  const [{ metadata }, of] = [statement.predicate.run, `of the rerun in event ${leaf.index}`];
  const bound = metadata.labels?.outside_ns;
  for (const name of Object.keys(CHECK_LABELS)) ensureShown(`the ${name} ${of}`, textAt(`.${name}`, block), statedCheck(metadata, name));
  if (/^[0-9]{1,15}$/.test(bound)) ensureQuantity(`the bound ${of}`, textAt(".bound", block), Number(bound), "ns");
  else ensureShown(`the bound ${of}`, textAt(".bound", block), null);
  const [repeats, signed] = [[...block.querySelectorAll(".repeat")], statement.predicate.repeatsNs ?? []];
  ensure(repeats.length === signed.length, `This page does not list every repeat ${of}.`);
  repeats.forEach((shown, place) => ensureQuantity(`repeat ${place + 1} ${of}`, plain(shown.textContent), signed[place], "ns"));
  ensureShown(`the description ${of}`, textAt(".description", block), metadata.description);
}

/** The table of reruns: each one's value, and what its runner says was checked. */
export function checkReruns(events) {
  for (const block of document.querySelectorAll("[data-checks]")) checkRunnersWord(block, provedResult(events, block.dataset.checks));
  return [...document.querySelectorAll("[data-result]")].map((cell) => {
    const { leaf, statement } = provedResult(events, cell.dataset.result);
    const { value, unit } = primaryOf(statement.predicate.run.spec);
    ensureQuantity(`the result of the rerun in event ${leaf.index}`, plain(cell.textContent), value, unit);
    // Otherwise a page could drop these checks, or put another result's true ones in their place.
    const below = cell.closest("tr").nextElementSibling?.querySelector("[data-checks]");
    ensure(below?.dataset.checks === cell.dataset.result, `This page does not show what was checked in the rerun in event ${leaf.index}.`);
    const checks = Object.keys(CHECK_LABELS).map((name) => `${name}: ${statedCheck(statement.predicate.run.metadata, name) ?? "not stated"}`);
    return `The rerun in event ${leaf.index}, signed by the key ${fingerprint(leaf.signer)}, measured ${describeQuantity(value, unit)} (${checks.join(", ")}).`;
  });
}

/** Each note and each event of the timeline. */
export function checkListed(events) {
  const findings = [];
  for (const item of document.querySelectorAll(".note, .timeline li")) {
    const { leaf, statement } = events.find(({ leaf }) => leaf.event === item.dataset.event) ?? {};
    ensure(leaf, "This page lists an event for which the ledger gave no proof.");
    const [said, of] = [statement?.predicate ?? {}, `of event ${leaf.index}`];
    ensureShown(`the signer ${of}`, textAt(".byline .signer code", item), fingerprint(leaf.signer));
    ensureShown(`the time ${of}`, textAt(".byline time", item), minute(leaf.recordedAt));
    // A banned key's name is left out of the timeline.
    if (item.matches(".note") || textAt(".author", item)) ensureShown(`the author ${of}`, textAt(".author bdi", item), said.author);
    if (item.matches(".note")) {
      findings.push(checkNote(item, leaf, statement?.predicate));
    } else {
      ensureShown(`the reason ${of}`, textAt(".reason", item), leaf.type === "report.filed" ? words(said.reason) : said.reason);
      ensureShown(`the kind ${of}`, textAt(".kind", item), words(said.kind));
      ensureShown(`the note ${of}`, textAt(".resolution", item), said.note);
    }
  }
  return findings;
}

function checkNote(note, leaf, said) {
  const [of, by] = [`of event ${leaf.index}`, `Note ${leaf.index}, signed by the key ${fingerprint(leaf.signer)}`];
  ensureShown(`the kind ${of}`, textAt("header strong", note).toLowerCase(), words(said?.kind) ?? "erased note");
  ensureShown(`the text ${of}`, textAt(".said", note), said?.body);
  ensureShown(`the environment ${of}`, textAt(".environment", note), said?.environmentSummary);
  ensureShown(`the link ${of}`, plain(note.querySelector(".link a")?.getAttribute("href") ?? ""), said?.evidenceUrl);
  ensureShown(`the link ${of}`, textAt(".link a", note), said?.evidenceUrl);
  if (said?.observedNs) ensureQuantity(`the measurement ${of}`, textAt(".measured", note), said.observedNs, "ns");
  else ensureShown(`the measurement ${of}`, textAt(".measured", note), null);
  if (!said) return `${by}, is erased.`;
  return `${by}: ${words(said.kind)}${said.observedNs ? `, ${describeQuantity(said.observedNs, "ns")}` : ""}, ${quoted(said.body)}`;
}

export function checkEventPage(leaf, statement) {
  ensureShown("the index", textAt(".eyebrow"), `Event ${leaf.index}`);
  ensureShown("the type", textAt("#type"), leaf.type);
  ensureShown("the subject", textAt("#subject"), leaf.subject);
  ensureShown("the signer", textAt("#signed-by small"), leaf.signer);
  ensureShown("the signer", textAt("#signed-by code"), fingerprint(leaf.signer));
  ensureShown("the time", textAt("#recorded"), minute(leaf.recordedAt));
  const headline = `Event ${leaf.index} is of the type ${leaf.type}, about ${leaf.subject}, signed by the key ${leaf.signer}.`;
  const [payload, rows] = [document.getElementById("payload"), [...document.querySelectorAll("#statement .facts > div")]];
  if (!statement) {
    ensure(!payload && !rows.length, "This page shows a statement for which the ledger gave no payload. If it was erased just now, reload the page.");
    return [headline, "This event is erased, so its text and signature cannot be checked. Verify the run to check the redaction."];
  }
  ensure(payload && canonical(JSON.parse(payload.textContent)) === canonical(statement), "This page shows another statement than was signed.");
  const { author } = statement.predicate;
  ensureShown("the author", textAt("#signed-by .author bdi"), author);
  const facts = flattened(Object.entries(statement.predicate).filter(([name]) => !NOT_LISTED.includes(name)));
  const listed = new Map(rows.slice(0, LISTED_FACTS).map((row) => [textAt("dt", row), textAt("dd", row)]));
  ensure(listed.size === Math.min(facts.length, LISTED_FACTS), "This page does not list the members that were signed.");
  for (const [label, shown] of listed) {
    const [, value] = facts.find(([name]) => plain(name) === label) ?? [];
    if (typeof value === "number") ensureShown(label, shown, String(value), Number(shown) === value);
    else ensureShown(label, shown, value, value !== undefined && shown === plain(value));
  }
  const said = [...(author ? [["author (self-declared)", author]] : []), ...facts.slice(0, LISTED_FACTS)];
  return [headline, ...said.map(([label, value]) => defused(`${label}: ${value}`)), "The statement on this page is the one that the signer's key signed."];
}

function flattened(members, prefix = "") {
  return members.flatMap(([name, value]) => {
    if (typeof value !== "object") return [[prefix + name, value]];
    if (Array.isArray(value) && !value.some((each) => typeof each === "object")) return [[prefix + name, value.join("; ")]];
    return flattened(Array.isArray(value) ? value.map((each, place) => [place + 1, each]) : Object.entries(value), `${prefix}${name} · `);
  });
}
