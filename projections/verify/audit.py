"""The offline audit. It checks every signature, the tree and every rule, and trusts only the pinned log key."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Final

from keys.note import VerifierKey
from ledger.errors import LedgerError
from ledger.events.predicates import ManifestIngested
from ledger.limits import MIB
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.export import Entry, decode_entry
from projections.rules.ingestion import outline_of
from projections.verify.replay import Applied, Checked, LogReplay, check_entry

if TYPE_CHECKING:  # only an audit with --against loads that module
    from projections.verify.against import EarlierProof

# An entry, or its line in an export.
Unchecked = Entry | bytes

_CHUNK_ENTRIES: Final = 500
_CHUNK_BYTES: Final = 2 * MIB
# Below this, starting processes takes longer than the work.
_PARALLEL_FROM: Final = 4000
_MAX_WORKERS: Final = 8  # the replay that consumes their output is one process


def audit(
    entries: Iterable[Unchecked],
    checkpoint: Checkpoint,
    log_key: VerifierKey,
    *,
    against: Sequence["EarlierProof"] = (),
    workers: int = 1,
    observe: Callable[[Applied], None] = lambda applied: None,
    lean: bool = False,
    observes_manifests: bool = False,
) -> LogReplay:
    """Replay a whole log, or raise `Tampering` for the first event at fault.

    A `lean` replay spills to disk, and `observe` gets only outlines of manifests unless it `observes_manifests`.
    """
    replay = LogReplay.spilling(log_key) if lean else LogReplay(log_key)
    pairs = check_entries(entries, log_key.name, workers=workers, outlines=lean and not (against or observes_manifests))
    for applied in audited(replay, (checked for _, checked in pairs), checkpoint, against):
        observe(applied)
    return replay


def audited(
    replay: LogReplay, entries: Iterable[Checked], checkpoint: Checkpoint, against: Sequence["EarlierProof"] = ()
) -> Iterator[Applied]:
    """Replay a whole log step by step. Nothing yielded is proved until the iterator ends."""
    checks = [check for earlier in against for check in earlier.checks(replay)]
    for applied in replay.run(entries, checkpoint):
        for check in checks:
            check.observe(applied)
        yield applied
    # Only now is this history known to be the one that the log signed, so only now is a difference its fault.
    for check in checks:
        check.conclude(checkpoint)


def workers_for(size: int) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MAX_WORKERS) if size >= _PARALLEL_FROM else 1


def check_entries(
    entries: Iterable[Unchecked], origin: str, *, start: int = 0, workers: int = 1, outlines: bool = False
) -> Iterator[tuple[Unchecked, Checked]]:
    """Check entries on several cores, in bounded memory. They are yielded in order, up to the first fault.

    With `outlines`, an ingestion comes back without its manifest, which costs more to send than to parse.
    """
    check, chunks = partial(_check_chunk, origin=origin, outlines=outlines), _chunks(entries, start)
    if workers < 2:
        outcomes: Iterator[Any] = ((job, check(*job)) for job in chunks)
    else:
        from ledger.processes import map_in_order

        outcomes = map_in_order(check, chunks, workers)
    for (_, chunk), (checked, fault) in outcomes:
        yield from zip(chunk, checked, strict=False)
        if fault:
            raise fault


def _chunks(entries: Iterable[Unchecked], start: int) -> Iterator[tuple[int, list[Unchecked]]]:
    weight = 0
    chunk: list[Unchecked] = []
    for entry in entries:
        chunk.append(entry)
        weight += len(entry if isinstance(entry, bytes) else entry.payload or b"")
        if len(chunk) == _CHUNK_ENTRIES or weight > _CHUNK_BYTES:
            yield start, chunk
            start, weight, chunk = start + len(chunk), 0, []
    yield start, chunk


def _check_chunk(
    start: int, chunk: list[Unchecked], origin: str, outlines: bool
) -> tuple[list[Checked], LedgerError | None]:
    found = []
    try:
        for position, entry in enumerate(chunk, start):
            checked = check_entry(
                decode_entry(entry, position) if isinstance(entry, bytes) else entry, origin, position
            )
            event = checked.event
            event.payload = None  # the caller has it already
            if outlines and event.type == ManifestIngested.TYPE:
                checked.outline = outline_of(event.manifests[0], position)
                event.predicate, event.manifests = None, ()
            found.append(checked)
    except LedgerError as fault:
        return found, fault
    return found, None
