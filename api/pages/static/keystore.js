// This browser's signing key. IndexedDB can keep a CryptoKey that no script, this one included, can read out.

import { digestOf } from "./bytes.js";

const [DATABASE, STORE, NAME] = ["kiledger", "keys", "community"];

/** The key, or null if none was made yet. */
export async function existingKey() {
  const pair = await transact("readonly", (store) => store.get(NAME));
  if (!pair) return null;
  const publicKey = new Uint8Array(await crypto.subtle.exportKey("raw", pair.publicKey));
  return { privateKey: pair.privateKey, publicKey, id: await digestOf(publicKey) };
}

export async function ownKey() {
  const kept = await existingKey();
  if (kept) return kept;
  const pair = await crypto.subtle.generateKey("Ed25519", false, ["sign", "verify"]);
  // `add` never overwrites: if another tab was first, its key is the one to use.
  await transact("readwrite", (store) => store.add(pair, NAME)).catch((error) => {
    if (error?.name !== "ConstraintError") throw error;
  });
  return existingKey();
}

/** Settles only once the transaction is committed, so that nothing is signed with a key that was not kept. */
async function transact(mode, act) {
  const database = await new Promise((resolve, reject) => {
    const opening = indexedDB.open(DATABASE, 1);
    opening.onupgradeneeded = () => opening.result.createObjectStore(STORE);
    opening.onsuccess = () => resolve(opening.result);
    opening.onerror = () => reject(opening.error);
  });
  return new Promise((resolve, reject) => {
    const transaction = database.transaction(STORE, mode);
    const request = act(transaction.objectStore(STORE));
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  }).finally(() => database.close());
}
