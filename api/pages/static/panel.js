// Draws what Verify proved. Nothing here reads the page, so no change to the page's text can reach the panel.

import { primaryOf, titleOf } from "./account.js";
import { element, eventLink, facts, noteCard, outside, tag } from "./display.js";
import { MOST_EVENTS } from "./gathering.js";
import { NS_PER_UNIT, counted, describeSealed, fingerprint, grouped, minute, percent, quantity, signedPercent, words } from "./wording.js";

const LISTED_MEMBERS = 80;
const NOT_LISTED = ["origin", "publicKey", "nonce", "samplesNs"];
// The server, too, ignores a label with any other value.
const CHECK_LABELS = { isolation: ["sandbox", "user", "none"], referee: ["passed", "failed", "none"] };

const code = (text) => element("code", {}, text);
const small = (...parts) => element("small", {}, parts);
const list = (items) => element("ul", {}, items.filter(Boolean).map((item) => element("li", {}, item)));
const part = (heading, ...content) => [element("h3", {}, heading), content];
const signed = (event) => [eventLink(event), ", signed by the key ", code(fingerprint(event.signer)), `, ${minute(event.recordedAt)}`];
const withReason = (name, event, ...lead) => event && [name, lead, outside(event.said.reason), small(signed(event))];

/** `proved` is what `provedRun` gave, and `sealed` what `provedSeals` did. */
export function runPanel(account, proved, sealed) {
  const { reruns, notes } = account;
  const others = account.history.filter(({ type }) => type === "source.checked" || type === "run.reinstated");
  return [
    part(`The run, at log size ${grouped(account.size)}`, runFacts(account)),
    part("Level and rank", sealed.length ? facts(sealed.map(sealRow)) : element("p", {}, "No seal covers this run, so its level and rank are not proved.")),
    reruns.length > 0 && part("Controlled reruns", reruns.toReversed().map((rerun) => rerunCard(rerun, account))),
    notes.length > 0 && part("Notes and reports", notes.toReversed().map(provedNote)),
    others.length > 0 && part("Other events", list(others.map((event) => [`${event.type}: `, outside(event.said.outcome ?? event.said.reason), " · ", signed(event)]))),
    part("What was checked", list(checked(proved))),
    notCovered([
      reruns.length > 0 && "Each rerun's verdict. Nobody signs it: the rules work it out from the figures above. The level in a seal follows from the verdicts.",
      "Whether a measurement is right, and whether each signer had the authority. With a dossier, kiledger verify checks authority, and recomputes verdicts and the level.",
      notes.length > 0 && "A vouch or a ban that the server did not mention.",
      !proved.hasNotes && `Notes and reports, since this run has over ${MOST_EVENTS} events. Each can be verified on its own page.`,
      !proved.coveredAt && "Whether these are all the run's events. This node is read-only and signs no cover.",
    ]),
  ];
}

export function eventPanel({ leaf, statement, checkpoint }) {
  const members = statement ? flattened(Object.entries(statement.predicate).filter(([name]) => !NOT_LISTED.includes(name)).map(summarised)) : [];
  const about = [["type", leaf.type], ["about", code(leaf.subject)], ["signed by", code(leaf.signer)], ["recorded", minute(leaf.recordedAt)], ["event id", code(leaf.event)]];
  return [
    part(`Event ${leaf.index}`, facts(about)),
    statement && part("What its key signed", facts(members.slice(0, LISTED_MEMBERS).map(([name, text]) => [outside(name), outside(text)]))),
    part("What was checked", list([statement && "The statement's signature, and that it hashes to the event's id.", `That a tree of ${counted(checkpoint.size, "event")}, signed by the log key, holds the event.`])),
    notCovered([
      !statement && "Its text and signature, which the server says are erased. Verify the run to check the redaction.",
      members.length > LISTED_MEMBERS && `${counted(members.length - LISTED_MEMBERS, "more member")} of the statement.`,
      "Whether it is true, and whether its signer had the authority.",
      "What followed from it, or came later: a verdict, a level, a withdrawal, a voiding or a vouched name.",
    ]),
  ];
}

const notCovered = (limits) => part("What this does not cover", list(["The page around this panel. Where the two differ, believe the panel.", ...limits]));

function runFacts({ run, spec, metadata, environment, ingestion, correction, retraction, supersession }) {
  const hardware = environment?.spec.hardware.product ?? spec.topology?.acceleratorModel;
  return facts([
    ["title", outside(titleOf(metadata))],
    metadata.description && ["description", outside(metadata.description)],
    metadata.authors?.length && ["authors", outside(metadata.authors.map((author) => author.name ?? author.github).join(", "))],
    ["result", element("strong", {}, outside(resultOf(spec)))],
    ["status", words(spec.status)],
    ["hardware", hardware ? outside(hardware) : "not in the log"],
    ["digest", code(run), small(signed(ingestion))],
    withReason("corrected", correction),
    withReason("retracted", retraction),
    supersession && withReason("superseded", supersession, "by ", code(supersession.said.by), ": "),
  ]);
}

function resultOf(spec) {
  const primary = primaryOf(spec);
  return primary ? `${quantity(primary)} (${words(`${primary.statistic} ${primary.metric}`).replace(/^(unspecified|reported) /, "")})` : "not measured";
}

function sealRow(line, place) {
  const auditors = line.signers.map(({ text, isGiven }) => small("And by the auditor ", code(text), isGiven ? ", whose key you gave." : ", whom this server names. Compare that key yourself."));
  return [
    place ? "newest audited seal" : "newest seal",
    element(line.outdated ? "span" : "strong", {}, describeSealed(line)),
    line.outdated && [" ", tag("outdated", "warning"), small(`Outdated, because ${line.outdated}.`)],
    small(`At log size ${grouped(line.size)}, ${minute(line.recordedAt)}. Signed by the log${auditors.length ? "." : " alone, so this is the log's own word."}`),
    auditors,
  ];
}

function rerunCard({ request, result, voiding, grant }, { spec }) {
  const { tolerance, repeats, runner, expiresAt } = request.said;
  const name = grant ? outside(`${grant.said.operator} on ${grant.said.host}`) : code(fingerprint(runner));
  return element(
    "article",
    { className: "note" },
    element("header", {}, element("strong", {}, name), " ", voiding && tag("voided", "warning")),
    facts([
      ["asked", `within ±${percent(tolerance)}${repeats ? ` in ${repeats} repeats` : ""}, by ${minute(expiresAt)}`, small(signed(request))],
      ...(result ? resultRows(result, primaryOf(spec)) : [["measured", "no result"]]),
      voiding?.type === "key.revoked" ? withReason("voided", voiding, "the runner's key was distrusted: ") : withReason("voided", voiding),
    ]),
  );
}

function resultRows(result, reported) {
  const { run, environment, repeatsNs } = result.said;
  const [{ spec, metadata }, labels] = [run, run.metadata.labels ?? {}];
  const primary = primaryOf(spec);
  const isAlike = primary && ["metric", "statistic", "unit"].every((name) => primary[name] === reported?.[name]);
  const deviation = (value, scale = 1) => (isAlike && reported.value && scale ? ` ${signedPercent(value / (reported.value * scale) - 1)}` : "");
  const checks = Object.entries(CHECK_LABELS).map(([name, known]) => `${name}: ${known.find((word) => word === labels[name]) ?? "not stated"}`);
  if (/^[0-9]{1,15}$/.test(labels.outside_ns)) checks.push(`bound: ${quantity({ value: Number(labels.outside_ns) })}`);
  return [
    ["measured", element("strong", {}, outside(resultOf(spec))), deviation(primary?.value), small(signed(result))],
    repeatsNs && ["repeats", repeatsNs.map((value) => quantity({ value }) + deviation(value, NS_PER_UNIT[reported?.unit] ?? 0)).join(", ")],
    ["status", words(spec.status)],
    ["hardware", outside(environment.spec.hardware.product)],
    ["the runner's word", checks.join(", "), metadata.description ? small(outside(metadata.description)) : null],
  ];
}

function provedNote(note) {
  const { said, withdrawal, resolution, redaction, vouch, ban } = note;
  const line = (...parts) => element("p", { className: "byline" }, parts);
  const card = noteCard(
    said,
    [withdrawal && "withdrawn", resolution?.said.outcome, ban && "banned"].filter(Boolean),
    line(said?.author && [outside(said.author), " ", tag("self-declared"), " "], signed(note)),
    vouch && line("Its key is vouched for as “", outside(vouch.said.name), "”: ", signed(vouch)),
    withdrawal && line("Withdrawn: ", signed(withdrawal)),
    resolution && line("Closed: ", resolution.said.note && [outside(resolution.said.note), " · "], signed(resolution)),
    redaction && line("Erased: ", outside(redaction.said.reason), " · ", signed(redaction)),
  );
  return ban ? element("details", {}, element("summary", {}, `The key of event ${note.index} is banned for abuse. Show it anyway`), card) : card;
}

function checked({ events, size, coveredAt, hasNotes }) {
  const erased = events.filter(({ statement }) => !statement).length;
  const which = hasNotes ? "of this run" : "that affects this run's evidence";
  return [
    `${counted(events.length - erased, "signature")} and ${counted(events.length, "inclusion proof")}, and that the run's manifest hashes to its digest.`,
    erased > 0 && `${counted(erased, "erased event")}, each named by a later redaction.`,
    coveredAt && `The log's signed word, dated ${minute(coveredAt)}, that no event ${which} is left out up to log size ${grouped(size)}. Only a full audit can test that.`,
  ];
}

/** A manifest is too large to list. */
function summarised([name, value]) {
  if (!value?.apiVersion) return [name, value];
  const { kind, metadata, spec } = value;
  return [name, { kind, title: titleOf(metadata), status: spec.status, result: spec.status && resultOf(spec), hardware: spec.hardware?.product }];
}

function flattened(members, prefix = "") {
  return members.flatMap(([name, value]) => {
    if (value === undefined || value === null) return [];
    if (typeof value !== "object") return [[prefix + name, String(value)]];
    if (Array.isArray(value) && !value.some((each) => typeof each === "object")) return [[prefix + name, value.join("; ")]];
    return flattened(Array.isArray(value) ? value.map((each, place) => [place + 1, each]) : Object.entries(value), `${prefix}${name} · `);
  });
}
