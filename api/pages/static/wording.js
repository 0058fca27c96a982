// How the scripts write numbers, times, keys and strangers' text. These follow the server's `formats.py`.

export const NS_PER_UNIT = { s: 1e9, ms: 1e6, "µs": 1e3, us: 1e3, ns: 1 };
const DECEPTIVE = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]/g;

export const defused = (text) => text.replace(DECEPTIVE, "\ufffd");
export const words = (code) => code.replaceAll("_", " ");
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const bare = (digest) => digest.replace("sha256:", "");
export const fingerprint = (keyId) => bare(keyId).slice(0, 20);
export const minute = (time) => `${time.slice(0, 10)} ${time.slice(11, 16)} UTC`;
export const grouped = (number) => number.toLocaleString("en", { maximumFractionDigits: 20 });
export const counted = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (fraction) => `${Number((fraction * 100).toPrecision(6))}%`;
// What rounds to zero has no minus.
export const signedPercent = (fraction) => `${fraction <= -0.00005 ? "−" : "+"}${Math.abs(fraction * 100).toFixed(2)}%`;

/** A duration has four significant digits. */
export function quantity({ value, unit = "ns" }) {
  if (!Object.hasOwn(NS_PER_UNIT, unit)) return `${grouped(value)} ${unit.replace(/_s$/, "/s")}`;
  const nanoseconds = Number((value * NS_PER_UNIT[unit]).toPrecision(4));
  const name = Object.keys(NS_PER_UNIT).find((each) => nanoseconds >= NS_PER_UNIT[each]) ?? "ns";
  return `${name === "ns" ? nanoseconds : (nanoseconds / NS_PER_UNIT[name]).toPrecision(4)} ${name}`;
}

/** A result line of a seal. */
export function describeSealed({ level, contested, retracted, supersededBy, rank, cohortSize }) {
  const place = rank ? `rank ${grouped(rank)} of ${grouped(cohortSize)}` : "not ranked";
  return [level, contested && "contested", retracted && "retracted", supersededBy && "superseded", place].filter(Boolean).join(", ");
}
