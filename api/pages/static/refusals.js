// The ledger's refusals in the words of the form. Its own name the members of a statement, which the writer never saw.

import { capitalised, counted } from "./wording.js";

const BY_CODE = {
  KEY_REVOKED: "Your key has been banned or revoked, so it cannot publish or withdraw anything.",
  ALREADY_WITHDRAWN: "This note is already withdrawn. Reload the page to see that.",
  NOT_AUTHOR: "Only the key that signed a note can withdraw it.",
  UNKNOWN_EVENT: "This ledger does not hold that note.",
  UNKNOWN_RUN: "This ledger does not hold that run.",
  WRONG_ORIGIN: "This page is from another ledger than the one that answered. Reload it.",
  ISSUED_IN_FUTURE: "The time on what you signed is ahead of the ledger's. Check this computer's clock, and try again.",
  READ_ONLY: "This node is read-only. Use the address of one that accepts writes.",
};

export const labelOf = (field) => field.labels[0].firstChild.textContent.trim();

/** `form` is the one that was sent, if any. */
export function inWords({ code, where, message, retryAfter }, form) {
  if (code === "RATE_LIMITED") {
    const who = where === "client address" ? "Your network" : "Your key";
    return `${who} has sent as much as the ledger allows for now. Try again in ${describeWait(retryAfter ?? 60)}.`;
  }
  if (Object.hasOwn(BY_CODE, code)) return BY_CODE[code];
  if (!where) return message;
  const why = message.replace(`${where}: `, "");
  const field = form?.elements[where.replace("predicate.", "").replace("observedNs", "observed")];
  return field?.labels?.length ? `${labelOf(field)}: ${capitalised(why)}.` : `The ledger did not take it (${why}).`;
}

function describeWait(seconds) {
  const [noun, length] = seconds > 5400 ? ["hour", 3600] : seconds > 90 ? ["minute", 60] : ["second", 1];
  return counted(Math.ceil(seconds / length), noun);
}
