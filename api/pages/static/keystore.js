// This browser's signing keys, in IndexedDB. No script can read out a private key, unless its owner chose one that can be saved.
// One key signs new notes. Those that it replaced are kept, because only they can withdraw what they signed.

import { digestOf, fromBase64, toBase64 } from "./bytes.js";

const [DATABASE, STORE, IN_USE] = ["kiledger", "keys", "community"];
const PEM = /-----BEGIN PRIVATE KEY-----([A-Za-z0-9+/=\s]+)-----END PRIVATE KEY-----/;

/** The key that signs new notes, or null if there is none. */
export async function existingKey() {
  const pair = await transact("readonly", (store) => store.get(IN_USE));
  return pair ? keyOf(pair) : null;
}

/** Every key that this browser holds, the one in use first. */
export async function heldKeys() {
  const [inUse, pairs] = [await existingKey(), await transact("readonly", (store) => store.getAll())];
  const others = (await Promise.all(pairs.map(keyOf))).filter(({ id }) => id !== inUse?.id);
  return inUse ? [{ ...inUse, isInUse: true }, ...others] : others;
}

export async function ownKey() {
  const kept = await existingKey();
  if (kept) return kept;
  const { pair } = await newKey({ savable: false });
  // `add` never overwrites: if another tab was first, its key is the one to use.
  await transact("readwrite", (store) => store.add(pair, IN_USE)).catch((error) => {
    if (error?.name !== "ConstraintError") throw error;
  });
  return existingKey();
}

export async function newKey({ savable }) {
  return keyOf(await crypto.subtle.generateKey("Ed25519", savable, ["sign", "verify"]));
}

/** Sign with this key from now on. */
export async function useKey(key) {
  await navigator.locks.request(DATABASE, async () => {
    const held = await heldKeys();
    const [inUse, { pair }] = [held.find(({ isInUse }) => isInUse), held.find(({ id }) => id === key.id) ?? key];
    await transact("readwrite", (store) => {
      if (inUse) store.put(inUse.pair, inUse.id);
      store.delete(key.id);
      // With no key in use, `add` fails rather than overwrite one that another tab has just made.
      return inUse ? store.put(pair, IN_USE) : store.add(pair, IN_USE);
    });
  });
}

export async function forgetKey({ id }) {
  await navigator.locks.request(DATABASE, async () => {
    const name = (await existingKey())?.id === id ? IN_USE : id;
    await transact("readwrite", (store) => store.delete(name));
  });
}

/** PKCS#8 PEM, as `kiledger keygen` writes it. */
export async function keyFileOf({ privateKey }) {
  const encoded = toBase64(new Uint8Array(await crypto.subtle.exportKey("pkcs8", privateKey)));
  return `-----BEGIN PRIVATE KEY-----\n${encoded.match(/.{1,64}/g).join("\n")}\n-----END PRIVATE KEY-----\n`;
}

/** The key in such a file, or null. Its owner has the file, so the browser's copy cannot be read out again. */
export async function keyInFile(text) {
  try {
    const bytes = fromBase64(PEM.exec(text)[1]);
    const load = (extractable) => crypto.subtle.importKey("pkcs8", bytes, "Ed25519", extractable, ["sign"]);
    const { kty, crv, x } = await crypto.subtle.exportKey("jwk", await load(true));
    const publicKey = await crypto.subtle.importKey("jwk", { kty, crv, x }, "Ed25519", true, ["verify"]);
    return await keyOf({ privateKey: await load(false), publicKey, isFromFile: true });
  } catch {
    return null;
  }
}

async function keyOf(pair) {
  const publicKey = new Uint8Array(await crypto.subtle.exportKey("raw", pair.publicKey));
  return { pair, privateKey: pair.privateKey, publicKey, id: await digestOf(publicKey) };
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
