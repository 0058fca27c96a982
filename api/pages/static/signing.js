// Making a community event, sending it, and checking the receipt.

import { digestOf, toBase64, toHex, utf8 } from "./bytes.js";
import { ownKey } from "./keystore.js";
import { Problem, ask } from "./ledger.js";
import {
  Mismatch, PAYLOAD_TYPE, PREDICATE_PREFIX, STATEMENT_TYPE, openPayload, openReceipt, parseLogKey, preAuthEncoding,
} from "./proofs.js";

const DIGITS_PER_UNIT = { ns: 0, us: 3, "µs": 3, "μs": 3, ms: 6, s: 9 };
// By what they say. Sending the same envelope again after a lost answer cannot file it twice.
const unanswered = new Map();

/** Whole nanoseconds by exact decimal arithmetic, or null if the text is no such duration. */
export function parseDurationNs(text) {
  const [, whole, fraction = "", unit] = /^([0-9]+)(?:\.([0-9]+))?\s?(ns|us|µs|μs|ms|s)$/.exec(text) ?? [];
  const significant = fraction.replace(/0+$/, "");
  if (!unit || significant.length > DIGITS_PER_UNIT[unit]) return null;
  const nanoseconds = Number(whole + significant.padEnd(DIGITS_PER_UNIT[unit], "0"));
  return Number.isSafeInteger(nanoseconds) && nanoseconds > 0 ? nanoseconds : null;
}

/** Returns the checked receipt. */
export async function publish(type, run, members) {
  const logKey = await parseLogKey(document.body.dataset.logKey);
  const content = JSON.stringify([type, run, members]);
  if (!unanswered.has(content)) unanswered.set(content, await sign(type, run, members, logKey.origin));
  const { id, envelope } = unanswered.get(content);
  try {
    const receipt = await ask("/v1/events", envelope);
    const { leaf } = await openReceipt(receipt, id, logKey);
    await openPayload(leaf, envelope.payload, logKey.origin);
    return receipt;
  } catch (error) {
    if (error.refused) unanswered.delete(content);
    throw error instanceof Problem || error instanceof Mismatch ? error : new Mismatch("The receipt is malformed.");
  }
}

async function sign(type, run, members, origin) {
  const key = await ownKey();
  const predicate = {
    origin,
    publicKey: toBase64(key.publicKey),
    issuedAt: new Date().toISOString(),
    // Without it, erased text could be guessed back from the event id that stays in the log.
    nonce: toHex(crypto.getRandomValues(new Uint8Array(16))),
    ...members,
  };
  const sha256 = run.replace("sha256:", "");
  // Some in-toto readers need a name. A withdrawal cannot be erased, so it may hold nothing that the ledger ignores.
  const subject = [{ ...(type === "attestation.withdrawn" ? {} : { name: `sha256:${sha256}` }), digest: { sha256 } }];
  const payload = utf8(JSON.stringify({ _type: STATEMENT_TYPE, subject, predicateType: PREDICATE_PREFIX + type, predicate }));
  const signature = await crypto.subtle.sign("Ed25519", key.privateKey, preAuthEncoding(PAYLOAD_TYPE, payload));
  const signatures = [{ sig: toBase64(new Uint8Array(signature)) }];
  return { id: await digestOf(payload), envelope: { payloadType: PAYLOAD_TYPE, payload: toBase64(payload), signatures } };
}
