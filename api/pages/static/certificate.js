// Proving a run's level and rank by its certificates: under the newest seal, and under the newest that auditors signed.

import { changeBetween } from "./account.js";
import { ask } from "./ledger.js";
import { ensure, openCertificate, parseVerifierKey } from "./proofs.js";
import { describeSealed, grouped } from "./wording.js";

/** `at` is a permalink's log size, or null. The newest comes first. */
export async function listSeals(at) {
  const { items } = await ask(at ? `/v1/seals?limit=1000&cursor=${at}` : "/v1/seals?latest=true");
  return items.filter(({ size }) => size <= (at ?? Infinity)).toSorted((a, b) => b.size - a.size);
}

/**
 * The run's `sealed` results, newest first, each with why it is `outdated` if it is.
 * `doubt` says why the level and rank lack the proof that the reader asked for.
 */
export async function provedSeals(account, seals, logKey, trusted) {
  const covering = seals.filter(({ size }) => size > account.ingestion.index);
  const audited = covering.find(({ auditors }) => auditors.length && trusted.every(({ text }) => auditors.includes(text)));
  const chosen = [...new Set([covering[0], audited])].filter(Boolean);
  const sealed = await Promise.all(chosen.map((seal) => provedLine(account.run, seal, logKey, trusted)));
  const [newest, older] = sealed;
  if (newest) newest.outdated = await changeSince(newest, account);
  if (older) older.outdated = describeSealed(older) === describeSealed(newest) ? newest.outdated : "the newer seal says otherwise";
  return { sealed, doubt: doubtOf(sealed, trusted.length > 0, audited) };
}

/** The server's word, which proves nothing. It can only withhold a tick, or explain why a page differs from a seal. */
export async function servedRank(run, size) {
  return (await ask(`/v1/runs/${run}?at=${size}`)).rank;
}

async function provedLine(run, seal, logKey, trusted) {
  const named = (await Promise.all(seal.auditors.map(parseVerifierKey))).filter(Boolean);
  const line = await openCertificate(await ask(`/v1/runs/${run}/certificate?size=${seal.size}`), run, logKey, named);
  ensure(line.size === seal.size, "The certificate is under another seal than was asked for.");
  ensure(line.signers.length === seal.auditors.length, "The seal lacks an auditor's signature. A key counts once, and the log's own never.");
  return { ...line, signers: line.signers.map(({ text }) => ({ text, isGiven: trusted.some((key) => key.text === text) })) };
}

async function changeSince(line, account) {
  const change = changeBetween(account, line.size, account.size);
  if (change) return `event ${change.index} (${change.type}) came after it`;
  // A rival run can change the rank, and no proof about this run would show that.
  const rank = line.size < account.size ? await servedRank(account.run, account.size) : line.rank;
  return rank === line.rank ? null : `the server says that the run is now ${rank ? `at rank ${grouped(rank)}` : "not ranked"}`;
}

function doubtOf(sealed, wantsAuditors, audited) {
  if (wantsAuditors && !audited) return "No seal that covers this run is signed by all the auditors that you gave.";
  if (sealed[0]?.outdated) return "The newest seal may be out of date, so the run's level and rank since then are not proved.";
  if (wantsAuditors && sealed.at(-1).outdated) return "The auditors that you gave have signed only an outdated level or rank.";
  return null;
}
