// Making a community event, sending it once, and checking the receipt.

import { canonical, digestOf, toBase64, toHex, utf8 } from "./bytes.js";
import { Problem, ask, askAll, ledgerTime } from "./ledger.js";
import {
  Mismatch, PAYLOAD_TYPE, PREDICATE_PREFIX, STATEMENT_TYPE, openPayload, openReceipt, parseVerifierKey, preAuthEncoding,
} from "./proofs.js";

/** An event was sent, and may or may not be in the log. Its `cause` is the Problem. */
export class Unconfirmed extends Error {}

/** Sends one type of event about one run. If an answer is lost, it looks for that event before it signs another. */
export class Outbox {
  /** `size` is a size that the log has had, so anything sent from here has at least that index. */
  constructor(type, run, size, about = "") {
    Object.assign(this, { type, run, size, name: `kiledger-pending ${type} ${run} ${about}` });
  }

  /** Kept twice: the browser's copy outlives the tab, and the tab's copy remains if another tab clears the first. */
  get pending() {
    return JSON.parse(sessionStorage.getItem(this.name) ?? localStorage.getItem(this.name));
  }

  /** The pending event with its receipt, if it is in the log. */
  async settle() {
    const { pending } = this;
    if (!pending) return null;
    try {
      const signed = await askAll("/v1/events", { signer: pending.signer, subject: this.run }, pending.size);
      if (!signed.some(({ event }) => event === pending.id)) return null;
      return await this.#confirm(pending, (await ask(`/v1/events/${pending.id}`)).receipt);
    } catch (error) {
      throw error instanceof Problem ? new Unconfirmed(error.message, { cause: error }) : error;
    }
  }

  /** Gives what is now in the log, with its receipt. That is an earlier attempt, if one got there after all. */
  async publish(key, members, typed) {
    const settled = await this.settle();
    if (settled) return settled;
    const earlier = this.pending;
    const isRetry = earlier && canonical(earlier.members) === canonical(members);
    const pending = isRetry ? earlier : { ...(await sign(key, this.type, this.run, members)), members, typed, size: this.size };
    for (const storage of [sessionStorage, localStorage]) storage.setItem(this.name, JSON.stringify(pending));
    try {
      return await this.#confirm(pending, await ask("/v1/events", pending.envelope));
    } catch (error) {
      if (!(error instanceof Problem)) throw error;
      // A busy ledger's refusal says nothing of the first attempt, which may still be on its way.
      if (!error.refused || (isRetry && error.status === 429)) throw new Unconfirmed(error.message, { cause: error });
      this.#forget(pending);
      throw error;
    }
  }

  async #confirm(pending, receipt) {
    const logKey = await parseVerifierKey(document.body.dataset.logKey);
    try {
      const { leaf } = await openReceipt(receipt, pending.id, logKey);
      await openPayload(leaf, pending.envelope.payload, logKey.name);
    } catch (error) {
      throw error instanceof Mismatch ? error : new Mismatch("The receipt is malformed.");
    }
    this.#forget(pending);
    return { ...pending, receipt };
  }

  #forget({ id }) {
    for (const storage of [sessionStorage, localStorage]) {
      if (JSON.parse(storage.getItem(this.name))?.id === id) storage.removeItem(this.name);
    }
  }
}

async function sign(key, type, run, members) {
  const predicate = {
    origin: document.body.dataset.logKey.split("+")[0],
    publicKey: toBase64(key.publicKey),
    issuedAt: (await ledgerTime()).toISOString(),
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
  const envelope = { payloadType: PAYLOAD_TYPE, payload: toBase64(payload), signatures };
  return { id: await digestOf(payload), signer: key.id, envelope };
}
