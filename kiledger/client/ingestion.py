"""Sending manifests that were read from files to a ledger: dependencies first, and nothing twice.

It also records the files' retractions, supersessions and corrected metadata, and reports what still differs.
"""

from collections import Counter, deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from graphlib import CycleError, TopologicalSorter
from itertools import groupby
from typing import Final

import msgspec

from keys.dsse import Envelope
from keys.ed25519 import PrivateKey
from kiledger.client.client import LedgerClient, Submitted, in_batches, submit_all
from kiledger.readers.found import FoundManifest, InvalidRow
from ledger.canonical import digest_of
from ledger.durations import NS_PER_UNIT
from ledger.errors import Invalid, LedgerError, NotFound
from ledger.events import predicates as p
from ledger.events.predicates import ManifestCorrected, ManifestIngested, holds, require_role
from ledger.events.statement import read_predicate
from ledger.manifests.benchmarks import BenchmarkRun
from ledger.manifests.comparison import primary_measurement
from ledger.manifests.manifest import RUN_KINDS, SPECS, Manifest
from projections.rules.evidence import LEVELS, starting_gaps
from projections.wire import BatchReply, error_of

_BATCHES_IN_FLIGHT: Final = 2
_BATCHES_SIGNED_AHEAD: Final = 6
_ALREADY_INGESTED: Final = "ALREADY_INGESTED"
# The reason given in the corrections that `ingest` makes.
REASON: Final = "The metadata changed in its source"


class EarlyRun(msgspec.Struct, frozen=True):
    """A run ingested before the manifests that could have made it `reproducible`. Its starting level is final."""

    digest: str
    file: str
    # The missing manifests' digests, under the keys `workload` and `implementation`.
    lacks: dict[str, str]


class UnprovedLevel(msgspec.Struct, frozen=True):
    digest: str
    file: str
    claimed: str
    level: str


class ChangedMetadata(msgspec.Struct, frozen=True):
    digest: str
    file: str


class ZeroValue(msgspec.Struct, frozen=True):
    """A ranked run with a time of 0 or less. That means a broken timer or a cheat, and beats every real time."""

    digest: str
    file: str
    value: int | float
    unit: str


class IngestReport(msgspec.Struct, rename="camel"):
    manifests: int = 0
    appended: int = 0
    skipped: int = 0
    appended_by_kind: dict[str, int] = {}
    # Manifests that the ledger holds with different metadata.
    changed_metadata: list[ChangedMetadata] = []
    retracted: int = 0
    superseded: int = 0
    # Retractions and supersessions that this key has no authority to record.
    awaiting_maintainer: int = 0
    # Supersessions that the ledger would not take, such as one by a run that is itself retracted.
    warnings: list[str] = []
    runs: list[str] = []
    early_runs: list[EarlyRun] = []
    unproved_levels: list[UnprovedLevel] = []
    # The caller fills this in, because these rows are skipped while the files are read.
    invalid_rows: list[InvalidRow] = []
    corrected: int = 0
    # Runs that the files retract or supersede, and an admin has reinstated since.
    reinstated: list[str] = []
    zero_values: list[ZeroValue] = []

    @property
    def differences(self) -> int:
        """In how many ways the ledger still differs from the files."""
        listed = [*self.changed_metadata, *self.warnings, *self.invalid_rows, *self.reinstated]
        return self.awaiting_maintainer + len(listed)


def ingest(
    client: LedgerClient,
    found: Iterable[FoundManifest],
    key: PrivateKey,
    progress: Callable[[int, int], None] = lambda done, total: None,
    *,
    correct: bool = False,
) -> IngestReport:
    """Safe to run again after any failure: what is in the ledger is skipped."""
    everything = list(found)
    first = {each.manifest.digest: each for each in reversed(everything)}
    order = {kind: place for place, kind in enumerate(SPECS)}
    distinct = sorted(
        (each for each in everything if first[each.manifest.digest] is each), key=lambda each: order[each.manifest.kind]
    )
    role = _role_of(client, key)
    require_role(role, "maintainer" if correct else "ingester", action="correcting" if correct else "ingesting")
    if correct and client.ledger().policy == p.POLICY:
        raise Invalid("TYPE_NOT_IN_FORCE", "--correct", "needs policy v2; an admin must run `kiledger upgrade` first")
    needed = {digest: (each, kind) for each in distinct for digest, kind in _dependencies(each) if digest not in first}
    wanted = {digest for each in distinct for digest in level_dependencies(each).values() if digest not in first}
    held = client.held([*first, *needed, *wanted])
    for digest, (each, kind) in needed.items():
        if digest not in held:
            why = f"its run names the {kind} {digest}, which is neither in the ledger nor in these files"
            raise Invalid("MISSING_DEPENDENCY", each.file, why)
    new = [each for each in distinct if each.manifest.digest not in held]
    kinds = Counter[str]()
    for done, (each, outcome) in enumerate(zip(new, _send(client, new, key), strict=True), 1):
        if isinstance(outcome, Submitted):
            kinds[each.manifest.kind] += 1
        elif outcome.code != _ALREADY_INGESTED:  # by someone else, just now
            raise outcome.within(f"{each.file}: {each.manifest.kind} {each.manifest.metadata.name}")
        progress(done, len(new))
    kept = {digest: (held.get(digest) or each.manifest).metadata_digest for digest, each in first.items()}
    stale = [each.manifest for digest, each in first.items() if each.manifest.metadata_digest != kept[digest]]
    corrected = correct_once(client, stale, key) if correct else []
    kept |= {each.digest: each.metadata_digest for each in corrected}
    changed = {
        each.manifest.digest: each.file
        for each in everything
        if each.manifest.metadata_digest != kept[each.manifest.digest]
    }
    report = IngestReport(
        len(distinct), kinds.total(), len(distinct) - kinds.total(), dict(kinds), corrected=len(corrected)
    )
    report.changed_metadata = [ChangedMetadata(digest, file) for digest, file in changed.items()]
    report.runs = [each.manifest.digest for each in distinct if each.manifest.kind in RUN_KINDS]
    report.early_runs = early_runs(new, first.keys() | held.keys())
    claiming = {each.manifest.digest for each in everything if each.claimed_level}
    report.unproved_levels = unproved_levels(everything, {run: client.run(run).evidence.level for run in claiming})
    _record_standing(client, everything, key if holds(role, "maintainer") else None, report)
    report.zero_values = list(_zero_values(client, distinct))
    return report


def level_dependencies(found: FoundManifest) -> dict[str, str]:
    """The manifests that a run's starting level depends on. Empty if it starts as `reported` even with them."""
    spec = found.manifest.spec
    if not isinstance(spec, BenchmarkRun) or starting_gaps(spec, has_workload=True, has_source=True):
        return {}
    return {"workload": spec.workload_digest, "implementation": spec.implementation_digest}


def early_runs(new: Iterable[FoundManifest], present: Container[str]) -> list[EarlyRun]:
    return [
        EarlyRun(each.manifest.digest, each.file, lacks)
        for each in new
        if (lacks := {kind: digest for kind, digest in level_dependencies(each).items() if digest not in present})
    ]


def unproved_levels(found: Iterable[FoundManifest], levels: Mapping[str, str]) -> list[UnprovedLevel]:
    """`levels` has the ledger's level for each run that claims one."""
    unproved = {}
    for each in found:
        digest, claimed = each.manifest.digest, each.claimed_level
        if claimed and LEVELS.index(levels[digest]) < LEVELS.index(claimed):
            unproved[digest] = UnprovedLevel(digest, each.file, claimed, levels[digest])
    return list(unproved.values())


def _zero_values(client: LedgerClient, found: Iterable[FoundManifest]) -> Iterator[ZeroValue]:
    """Runs that were skipped count too, so the warning repeats until a maintainer retracts or supersedes the run."""
    for each in found:
        spec, digest = each.manifest.spec, each.manifest.digest
        primary = primary_measurement(spec) if isinstance(spec, BenchmarkRun) else None
        # Another quantity, such as an error, can truly be 0.
        if primary and primary.unit in NS_PER_UNIT and primary.value <= 0 and client.run(digest).rank:
            yield ZeroValue(digest, each.file, primary.value, primary.unit)


def _role_of(client: LedgerClient, key: PrivateKey) -> str | None:
    try:
        return client.key(key.id).role
    except NotFound:
        return None


def _dependencies(found: FoundManifest) -> list[tuple[str, str]]:
    spec = found.manifest.spec
    if isinstance(spec, BenchmarkRun):
        return [(spec.protocol_digest, "protocol"), (spec.environment_digest, "environment")]
    return []


def _send(client: LedgerClient, new: Sequence[FoundManifest], key: PrivateKey) -> Iterator[Submitted | LedgerError]:
    """Outcomes in the order of `new`. While the server works, later batches are signed and earlier ones checked."""

    def sign(each: FoundManifest) -> Envelope:
        predicate = p.ManifestIngested(manifest=each.manifest.document, source=each.source)
        return client.sign(predicate, subject=each.manifest.digest, key=key)

    def send_after(earlier: Sequence[Future[BatchReply]], batch: list[Envelope]) -> BatchReply:
        """Batches can overtake each other, and a run's starting level depends for good on what precedes it."""
        for item in (item for sending in earlier for item in sending.result().items):
            if item.problem and item.problem.code != _ALREADY_INGESTED:
                raise error_of(item.problem)
        return client.send_batch(batch)

    pending: deque[tuple[list[Envelope], Future[BatchReply]]] = deque()

    def check_oldest() -> list[Submitted | LedgerError]:
        batch, sending = pending.popleft()
        return client.check_batch(batch, sending.result())

    senders = ThreadPoolExecutor(_BATCHES_IN_FLIGHT)
    try:
        for _, alike in groupby(new, key=lambda each: each.manifest.kind):
            earlier_kinds = [sending for _, sending in pending]
            for batch in in_batches(map(sign, alike)):
                pending.append((batch, senders.submit(send_after, earlier_kinds, batch)))
                if len(pending) > _BATCHES_SIGNED_AHEAD:
                    yield from check_oldest()
        while pending:
            yield from check_oldest()
    finally:
        senders.shutdown(cancel_futures=True)


def _record_standing(
    client: LedgerClient, found: Sequence[FoundManifest], key: PrivateKey | None, report: IngestReport
) -> None:
    """Supersessions go first, oldest run first, because the superseding run must still stand."""
    successors = {each.supersedes: each.manifest.digest for each in found if each.supersedes}
    try:
        newest_first = list(TopologicalSorter({old: [new] for old, new in successors.items()}).static_order())
    except CycleError:
        newest_first = list(successors)
    reason = "Superseded in the KernelIndex catalogue"
    wanted: list[tuple[str, p.Predicate]] = [
        (old, p.RunSuperseded(by=successors[old], reason=reason)) for old in reversed(newest_first) if old in successors
    ]
    wanted += [(each.manifest.digest, p.RunRetracted(reason=each.retraction)) for each in found if each.retraction]
    for run, predicate in wanted:
        # Never record it twice: if an admin has reinstated the run since, that decision stands.
        if any(item.type == predicate.TYPE for item in client.history(run)):
            standing = client.run(run).standing
            holds_still = standing.retracted if isinstance(predicate, p.RunRetracted) else standing.superseded_by
            report.reinstated += [] if holds_still else [run]
            continue
        if key is None:
            report.awaiting_maintainer += 1
            continue
        (outcome,) = client.submit_batch([client.sign(predicate, subject=run, key=key)])
        if isinstance(outcome, LedgerError):
            report.warnings.append(f"{predicate.TYPE} of {run} was not recorded: {outcome}")
        elif isinstance(predicate, p.RunRetracted):
            report.retracted += 1
        else:
            report.superseded += 1


def correct_once(client: LedgerClient, stale: Sequence[Manifest], key: PrivateKey) -> list[Manifest]:
    """Returns the manifests that it corrected. It never restores metadata that a maintainer replaced by hand."""
    if not stale:
        return []
    newest = {each.subject: each.payload for each in client.events(type=ManifestCorrected.TYPE)}
    due = [each for each in stale if not _was_overruled(client, each, newest.get(each.digest))]
    signed = (
        client.sign(ManifestCorrected(metadata=each.metadata, reason=REASON), subject=each.digest, key=key)
        for each in due
    )
    for manifest, outcome in zip(due, submit_all(client, signed), strict=True):
        if isinstance(outcome, LedgerError):
            raise outcome.within(f"the correction of {manifest.digest}")
    return due


def _was_overruled(client: LedgerClient, manifest: Manifest, newest_correction: bytes | None) -> bool:
    if newest_correction is None or getattr(read_predicate(newest_correction), "reason", None) == REASON:
        return False
    kinds = (ManifestIngested.TYPE, ManifestCorrected.TYPE)
    said = (
        read_predicate(each.payload)
        for kind in kinds
        for each in client.events(type=kind, subject=manifest.digest)
        if each.payload
    )
    earlier = (
        each.manifest["metadata"] if isinstance(each, ManifestIngested) else msgspec.to_builtins(each)["metadata"]
        for each in said
    )
    return manifest.metadata_digest in map(digest_of, earlier)
