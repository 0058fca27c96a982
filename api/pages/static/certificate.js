// Proving the level, rank and standing that a run's page shows, by the run's certificate.

import { counted } from "./display.js";
import { TYPES } from "./event_types.js";
import { ask } from "./ledger.js";
import { ensure, openCertificate, parseVerifierKey } from "./proofs.js";
import { textAt } from "./shown.js";
import { historyOf } from "./timeline.js";

/** `page` has the run, its log `index`, the `size` that it was drawn at, and `at` if it is a permalink. */
export async function checkCertificate(page, evidence, logKey, trusted) {
  const seal = await chooseSeal(page, trusted);
  if (!seal) {
    const why = trusted.length ? "No seal that covers this run is signed by all the auditors that you gave" : "No seal covers this run";
    return { findings: [], unsealed: true, unproved: trusted.length > 0, caveat: `${why} ${page.at ? "at this size" : "yet"}, so its level and rank are not proved.` };
  }
  const auditors = trusted.length ? trusted : (await Promise.all(seal.auditors.map(parseVerifierKey))).filter(Boolean);
  const sealed = await openCertificate(await ask(`/v1/runs/${page.run}/certificate?size=${seal.size}`), page.run, logKey, auditors);
  ensure(sealed.size === seal.size, "The certificate is under another seal than was asked for.");
  ensure(sealed.signers.length === auditors.length, "The seal lacks an auditor's signature. A key counts once, and the log's own never.");
  const findings = [`At log size ${sealed.size.toLocaleString("en")} (${sealed.recordedAt}) it was ${describe(sealed)}.`, whoseWord(sealed.signers, trusted)];
  return { findings, ...(await compareWithPage(sealed, page, evidence)) };
}

/** The newest seal that covers the run and has the auditors' signatures. With no auditors given, any signed one will do. */
async function chooseSeal({ index, at }, trusted) {
  const { items } = await ask(at ? `/v1/seals?limit=1000&cursor=${at}` : "/v1/seals?latest=true");
  const covering = items.filter(({ size }) => index < size && size <= (at ?? Infinity));
  if (trusted.length) return covering.find(({ auditors }) => trusted.every(({ text }) => auditors.includes(text)));
  return covering.find(({ auditors }) => auditors.length) ?? covering[0];
}

function whoseWord(signers, trusted) {
  if (!signers.length) return "No auditor has signed that seal, so level and rank are the log's own word.";
  const whose = trusted.length ? "that you gave" : "that this server names, which you have to compare yourself";
  return `That is signed by the log and by ${counted(signers.length, "auditor")} ${whose}: ${signers.map(({ text }) => text).join(", ")}`;
}

function describe({ level, contested, retracted, supersededBy, rank, cohortSize }) {
  const place = rank ? `rank ${rank}${cohortSize ? ` of ${cohortSize}` : ""}` : "not ranked";
  return [level, contested && "contested", retracted && "retracted", supersededBy && "superseded", place].filter(Boolean).join(", ");
}

/** A difference is a failure, unless an event between the seal and the page explains it. Then it is a caveat. */
async function compareWithPage(sealed, page, evidence) {
  const shown = {
    level: textAt(".ladder [aria-current] strong"),
    contested: textAt("#contested"),
    retracted: textAt("#retracted"),
    supersededBy: textAt("#superseded"),
    rank: Number(textAt("#rank").replaceAll(",", "")) || null,
  };
  const [from, to] = [sealed.size, page.size].toSorted((a, b) => a - b);
  const isBetween = ({ index }) => from <= index && index < to;
  const own = historyOf(page.run, evidence).findLast((leaf) => isBetween(leaf) && TYPES.CHANGES_RESULT.includes(leaf.type));
  const notProved = `so what this page shows (${describe(shown)}) is not proved`;
  const since = from === page.size ? "this page was drawn" : "that seal";
  if (describe(shown) === describe({ ...sealed, cohortSize: null })) {
    return { caveat: own && `Event ${own.index} (${own.type}) bears on this run and came after ${since}. The page still agrees with the seal.` };
  }
  if (own) return { unproved: true, caveat: `This run has changed since ${since}, with event ${own.index} (${own.type}), ${notProved}.` };
  const onlyRank = shown.rank && sealed.rank && describe({ ...shown, rank: null }) === describe({ ...sealed, rank: null });
  const rival = onlyRank && from < to && (await ask(`/v1/changes?cohort=${sealed.cohort}&since=${from}&limit=1`)).items.find(isBetween);
  ensure(rival, `This page shows the run as ${describe(shown)}, but its certificate proves ${describe(sealed)}.`);
  return { unproved: true, caveat: `The server says that the ranking has changed since ${since}, with event ${rival.index}, ${notProved}.` };
}
