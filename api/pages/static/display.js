// Telling the reader what happened. Everything is added as text, never as markup.

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Fill a status box. `state` is "working", "passed", "doubtful", "failed" or "undecided". */
export function tell(box, state, headline, detail = "", ...more) {
  box.dataset.state = state;
  box.replaceChildren(element("p", {}, element("strong", {}, headline), " ", detail), ...more);
}

export const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export function receiptLink(receipt, logKey) {
  const file = new Blob([`${JSON.stringify(receipt)}\n`], { type: "application/json" });
  const link = element("a", { href: URL.createObjectURL(file), download: `receipt-${receipt.index}.json` });
  link.append("Save the receipt");
  const command = `kiledger verify ${link.download} --log-key '${logKey.replaceAll("'", "'\\''")}'`;
  return element("p", {}, link, ", and check it offline with ", element("code", {}, command));
}

/** Run one job at a time for a part of the page. Its buttons stay enabled, so that they keep the focus. */
export async function exclusively(part, job) {
  if (part.ariaBusy === "true") return;
  part.ariaBusy = "true";
  try {
    await job();
  } finally {
    part.ariaBusy = "false";
  }
}
