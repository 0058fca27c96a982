// What a run's proved events say. This joins signed statements and judges nothing: verdicts and levels are the rules' job.

import { TYPES } from "./event_types.js";
import { ensure } from "./proofs.js";

/** The run as it stood at a log size. Each event in the answer is a leaf with its predicate as `said`, or null if erased. */
export function accountOf(run, proved, size) {
  const events = proved.filter(({ leaf }) => leaf.index < size).map(({ leaf, statement }) => ({ ...leaf, said: statement?.predicate ?? null }));
  const about = (subject, ...types) => events.filter((event) => event.subject === subject && types.includes(event.type));
  const naming = (type, member, id) => about(run, type).find(({ said }) => said[member] === id);

  const [ingestion] = about(run, "manifest.ingested");
  ensure(ingestion, "No proved event puts this run in the log.");
  const { manifest } = ingestion.said;
  const reinstatedAt = about(run, "run.reinstated").at(-1)?.index ?? -1;
  const inForce = (type) => about(run, type).findLast(({ index }) => index > reinstatedAt);
  const correction = about(run, "manifest.corrected").at(-1);

  const reruns = about(run, "rerun.requested").map((request) => {
    const { runner } = request.said;
    const result = naming("rerun.completed", "request", request.event);
    const distrust = result && about(runner, "key.revoked").find(({ said }) => (said.distrustFrom ?? Infinity) <= result.index);
    const [voiding] = inLogOrder([distrust, naming("rerun.voided", "request", request.event)]);
    return { request, result, voiding, grant: about(runner, "key.granted")[0] };
  });
  const notes = about(run, ...TYPES.ERASABLE).map((note) => ({
    ...note,
    withdrawal: naming("attestation.withdrawn", "event", note.event),
    resolution: naming("report.resolved", "event", note.event),
    redaction: naming("content.redacted", "event", note.event),
    vouch: about(note.signer, "key.vouched").at(-1),
    ban: about(note.signer, "key.revoked").find(({ said }) => said.reason === "abuse"),
  }));
  return {
    run,
    size,
    ingestion,
    correction,
    spec: manifest.spec,
    metadata: correction?.said.metadata ?? manifest.metadata,
    environment: about(manifest.spec.environmentDigest, "manifest.ingested")[0]?.said.manifest,
    retraction: inForce("run.retracted"),
    supersession: inForce("run.superseded"),
    reruns,
    notes,
    // Its own events, and each revocation that voided one of its results.
    history: inLogOrder([...events.filter(({ subject }) => subject === run), ...reruns.map(({ voiding }) => voiding)]),
  };
}

/** The newest event between two log sizes that could have changed the run's level or standing. */
export function changeBetween({ history }, ...sizes) {
  return history.findLast(({ index, type }) => Math.min(...sizes) <= index && index < Math.max(...sizes) && TYPES.CHANGES_RESULT.includes(type));
}

export const titleOf = (metadata) => metadata.title || metadata.name;

/** A run's main figure, or undefined. */
export function primaryOf({ timing, measurements }) {
  if (!timing) return measurements?.[0];
  const { mean, median } = timing.latencyNs;
  const statistic = timing.primaryStatistic;
  return { metric: "latency", statistic, value: statistic === "mean" ? (mean ?? median) : (median ?? mean), unit: "ns" };
}

const inLogOrder = (events) => [...new Set(events.filter(Boolean))].toSorted((a, b) => a.index - b.index);
