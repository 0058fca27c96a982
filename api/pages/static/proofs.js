// The checks on what a ledger answers. They take values, do no I/O, and throw a Mismatch where one fails.

import { canonical, concat, digestOf, equal, fromBase64, sha256, signatureHolds, textOf, toHex, utf8 } from "./bytes.js";
import { TYPES } from "./event_types.js";

export const PAYLOAD_TYPE = "application/vnd.in-toto+json";
export const STATEMENT_TYPE = "https://in-toto.io/Statement/v1";
export const PREDICATE_PREFIX = "https://kernelindex.dev/ledger/v1/";
const COVER_TYPES = ["application/vnd.kiledger.cover+json", "application/vnd.kiledger.cover.v2+json"];

export class Mismatch extends Error {}

export function ensure(holds, complaint) {
  if (!holds) throw new Mismatch(complaint);
}

/** What DSSE signs. */
export function preAuthEncoding(type, payload) {
  return concat(utf8(`DSSEv1 ${utf8(type).length} ${type} ${payload.length} `), payload);
}

export function manifestDigest({ apiVersion, kind, spec }) {
  return digestOf(utf8(canonical({ apiVersion, kind, spec })));
}

/** A C2SP verifier key, or null if the text is not one. */
export async function parseVerifierKey(text) {
  const [, name, id, encoded] = /^([^+\s]+)\+([0-9a-f]{8})\+(A[A-Za-z0-9+/]{43})$/.exec(text) ?? [];
  if (!name) return null;
  const typed = fromBase64(encoded);
  const hash = (await sha256(utf8(`${name}\n`), typed)).slice(0, 4);
  return typed[0] === 1 && toHex(hash) === id ? { text, name, hash, publicKey: typed.slice(1) } : null;
}

/** The lines of a signed note, or null if it has no signature under this key. `what` names the note. */
export async function openNote(note, key, what) {
  const split = note.lastIndexOf("\n\n");
  const body = note.slice(0, split + 1);
  const lead = `— ${key.name} `;
  const signature = note
    .slice(split + 2)
    .split("\n")
    .filter((line) => line.startsWith(lead))
    .map((line) => fromBase64(line.slice(lead.length)))
    .find((signed) => equal(signed.slice(0, 4), key.hash));
  if (!signature) return null;
  ensure(await signatureHolds(key.publicKey, signature.slice(4), utf8(body)), `The ${what}'s signature is wrong.`);
  return body.split("\n");
}

export async function openCheckpoint(note, logKey) {
  const lines = await openNote(note, logKey, "checkpoint");
  ensure(lines, "The checkpoint is not signed by this log key.");
  const [origin, size, root] = lines;
  ensure(origin === logKey.name && /^[1-9][0-9]{0,14}$/.test(size), "The checkpoint is not one of this log.");
  return { size: Number(size), root: fromBase64(root) };
}

/** RFC 9162 §2.1.3.2. Halving by division, because bit operators would cut an index to 32 bits. */
export async function isIncluded(leaf, index, proof, { size, root }) {
  if (!Number.isSafeInteger(index) || index < 0 || index >= size) return false;
  let [place, last] = [index, size - 1];
  const climb = () => ([place, last] = [Math.floor(place / 2), Math.floor(last / 2)]);
  let hash = await sha256([0], leaf);
  for (const sibling of proof) {
    if (last === 0 || sibling.length !== hash.length) return false;
    if (place % 2 === 1 || place === last) {
      hash = await sha256([1], sibling, hash);
      while (place % 2 === 0 && place !== 0) climb();
    } else {
      hash = await sha256([1], hash, sibling);
    }
    climb();
  }
  return last === 0 && equal(hash, root);
}

/** The leaf of an entry that the checkpoint covers. */
export async function openLeaf(encoded, proof, checkpoint) {
  const bytes = fromBase64(encoded);
  const leaf = JSON.parse(textOf(bytes));
  const included = await isIncluded(bytes, leaf.index, proof.map(fromBase64), checkpoint);
  ensure(included, `The inclusion proof of event ${leaf.index} does not lead to the signed root.`);
  return leaf;
}

/** The statement that a leaf stands for, or null if it was erased. */
export async function openPayload(leaf, encoded, origin) {
  const event = `event ${leaf.index}`;
  if (encoded === null) {
    ensure(TYPES.ERASABLE.includes(leaf.type), `The payload of ${event} is missing, and is not of a type that can be erased.`);
    return null;
  }
  const payload = fromBase64(encoded);
  ensure((await digestOf(payload)) === leaf.event, `The payload of ${event} does not hash to its id.`);
  const statement = JSON.parse(textOf(payload));
  const publicKey = fromBase64(statement.predicate.publicKey);
  const signed = await signatureHolds(publicKey, fromBase64(leaf.signature), preAuthEncoding(PAYLOAD_TYPE, payload));
  ensure(signed, `The signature of ${event} is wrong.`);
  const agrees =
    statement._type === STATEMENT_TYPE &&
    statement.predicateType === PREDICATE_PREFIX + leaf.type &&
    statement.subject.length === 1 &&
    `sha256:${statement.subject[0].digest.sha256}` === leaf.subject &&
    (await digestOf(publicKey)) === leaf.signer;
  ensure(agrees, `The leaf of ${event} names another type, subject or signer than its payload.`);
  ensure(statement.predicate.origin === origin, `The statement of ${event} was signed for another ledger.`);
  return statement;
}

/** A receipt for the event `id`, with its C2SP tlog-proof. */
export async function openReceipt(receipt, id, logKey) {
  const layout = /^c2sp\.org\/tlog-proof@v1\n(?:extra [^\n]*\n)?index ([0-9]+)\n((?:[^\n]+\n){0,64})\n(.*)$/s;
  const [, index, hashes, note] = layout.exec(receipt.proof) ?? [];
  ensure(note, "The receipt holds no proof.");
  const checkpoint = await openCheckpoint(note, logKey);
  const leaf = await openLeaf(receipt.leaf, hashes.split("\n").slice(0, -1), checkpoint);
  const same = leaf.event === id && receipt.event === id && leaf.index === receipt.index && leaf.index === Number(index);
  ensure(same, "The receipt is for another event.");
  return { leaf, checkpoint };
}

/** The log's signed list of the events that belong in a run's dossier at present. `scope` is "all" or "evidence". */
export async function openCover(envelope, run, scope, checkpoint, logKey) {
  const payload = fromBase64(envelope.payload);
  const signature = fromBase64(envelope.signatures[0].sig);
  const signed = await signatureHolds(logKey.publicKey, signature, preAuthEncoding(envelope.payloadType, payload));
  ensure(signed && COVER_TYPES.includes(envelope.payloadType), "The signature on the dossier's cover is wrong.");
  const cover = JSON.parse(textOf(payload));
  const fits = cover.run === run && cover.size === checkpoint.size && equal(fromBase64(cover.root), checkpoint.root);
  ensure(fits, "The dossier's cover is for another run or another tree.");
  ensure((cover.at ?? cover.size) === cover.size, "The dossier is of an earlier log size, which could hide a retraction.");
  ensure((cover.scope ?? "all") === scope, "The dossier has another scope than was asked for, which could hide a note.");
  return cover;
}

/** A run's sealed result, and those of the `auditors` who signed it. A key counts once, and the log's own never. */
export async function openCertificate(certificate, run, logKey, auditors) {
  const lines = await openNote(certificate.seal, logKey, "seal");
  ensure(lines, "The seal is not signed by this log key.");
  const [format, origin, size, , recordedAt, runs, root] = lines;
  ensure(format === "kiledger-seal/v1" && origin === logKey.name, "The seal is not one of this log.");
  const line = fromBase64(certificate.line);
  const sealed = await isIncluded(line, certificate.index, certificate.proof.map(fromBase64), { size: Number(runs), root: fromBase64(root) });
  ensure(sealed, "The certificate's result is not the one that was sealed.");
  const result = JSON.parse(textOf(line));
  ensure(result.run === run, "The certificate is for another run.");
  const signers = [];
  for (const key of auditors) {
    const isNew = ![logKey, ...signers].some(({ publicKey }) => equal(publicKey, key.publicKey));
    if (isNew && (await openNote(certificate.seal, key, "auditor"))) signers.push(key);
  }
  return { ...result, size: Number(size), recordedAt, signers };
}
