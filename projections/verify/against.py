"""`audit --against`: checks a log against a checkpoint, receipt, dossier, seal or export that it signed earlier."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import count, islice
from math import inf
from typing import Protocol

import msgspec

from keys.errors import FormatError
from keys.note import VerifierKey, key_named_in
from ledger.errors import LedgerError, Tampering, at_event, errors_within
from ledger.events.predicates import LedgerCreated, LedgerRekeyed
from ledger.events.statement import read_predicate
from ledger.files.source import InputFile, export_lines
from ledger.manifests.manifest import named_digests
from ledger.times import is_ahead
from ledger.tlog import merkle
from ledger.tlog.checkpoint import Checkpoint, fork, open_checkpoint, rollback
from ledger.tlog.export import decode_entry
from ledger.tlog.leaf import decode_leaf
from ledger.tlog.receipt import Receipt, parse_proof, require_included, verify_receipt
from projections.rows import HistoryRow, KeyRow
from projections.rules.ranking import replayed_root
from projections.verify.certificate import Certificate, verify_certificate
from projections.verify.dossier import dossier_indexes
from projections.verify.dossier_format import Cover, Dossier, open_cover, require_complete
from projections.verify.files import read_proof
from projections.verify.replay import Applied, LogReplay
from projections.verify.seal import Seal, is_seal, open_seal, require_matches_replay


class EarlierProof(msgspec.Struct, frozen=True):
    name: str
    # For a seal or a certificate, this holds the sealed size and root, and its text is the seal.
    checkpoint: Checkpoint
    # The leaves that it proves, by index. With them, a fork can be traced to one event.
    leaves: dict[int, bytes] = {}
    cover: Cover | None = None
    seal: Seal | None = None
    # The key that signed it, if that is not the pinned one.
    old_key: VerifierKey | None = None

    def checks(self, replay: LogReplay) -> list["Check"]:
        """Each check watches the replay, and gives its verdict once the replay has reached the signed root."""
        checks: list[Check] = [
            *([SealCheck(self, self.seal, replay)] if self.seal else []),
            TreeCheck(self, replay),
            *([CoverCheck(self.name, self.cover, replay)] if self.cover else []),
        ]
        return [OldKeyCheck(self, self.old_key, checks, replay)] if self.old_key else checks


class Check(Protocol):
    def observe(self, applied: Applied) -> None: ...

    def conclude(self, checkpoint: Checkpoint, /) -> None: ...


def read_earlier(
    file: InputFile, log_key: VerifierKey, earlier_keys: Callable[[], Sequence[VerifierKey]] = tuple
) -> EarlierProof:
    """`earlier_keys` returns the keys that the log claims to have had. The audit checks that claim later."""
    proof = read_proof(file)
    with errors_within(file.name):
        try:
            return _opened(file.name, proof, log_key)
        except Tampering as fault:
            note = proof if isinstance(proof, str) else _note_of(proof)
            if fault.code != "WRONG_LOG_KEY" or not (old_key := key_named_in(note, earlier_keys())):
                raise
        return msgspec.structs.replace(_opened(file.name, proof, old_key), old_key=old_key)


def stated_log_keys(export: InputFile) -> list[VerifierKey]:
    """The log keys that an export's events name, unverified. It stops at a fault, which the audit will report."""
    keys = []
    with suppress(LedgerError, FormatError, LookupError, TypeError):
        for entry in map(decode_entry, islice(export_lines(export), 1, None), count()):
            if decode_leaf(entry.leaf).type in (LedgerCreated.TYPE, LedgerRekeyed.TYPE):
                predicate = read_predicate(entry.payload or b"")
                if isinstance(predicate, LedgerCreated | LedgerRekeyed):
                    keys.append(VerifierKey.parse(predicate.log_key))
    return keys


def _note_of(proof: Dossier | Certificate | Receipt) -> str:
    if isinstance(proof, Receipt):
        return parse_proof(proof.proof)[2]
    return proof.seal if isinstance(proof, Certificate) else proof.checkpoint


def _opened(name: str, proof: Dossier | Certificate | Receipt | str, log_key: VerifierKey) -> EarlierProof:
    if isinstance(proof, Certificate):
        verify_certificate(proof, log_key)
        return _opened(name, proof.seal, log_key)
    if isinstance(proof, str) and is_seal(proof):
        seal = open_seal(proof, log_key)
        return EarlierProof(name, Checkpoint(seal.size, seal.root, proof), seal=seal)
    if isinstance(proof, str):
        return EarlierProof(name, open_checkpoint(proof, log_key))
    if isinstance(proof, Receipt):
        return EarlierProof(name, verify_receipt(proof, log_key)[1], {proof.index: proof.leaf})
    cover, checkpoint = open_cover(proof, log_key)
    leaves = {}
    for entry in proof.events:
        index = decode_leaf(entry.leaf).index
        require_included(entry.leaf, index, entry.proof, checkpoint)
        leaves[index] = entry.leaf
    return EarlierProof(name, checkpoint, leaves, cover)


class OldKeyCheck:
    """What a retired key signed still binds the log. What a compromised key signed may be a thief's work."""

    def __init__(self, earlier: EarlierProof, key: VerifierKey, checks: list[Check], replay: LogReplay) -> None:
        self._earlier, self._key, self._checks, self._replay = earlier, str(key), checks, replay
        self._compromised_at: set[int] = set()

    def observe(self, applied: Applied) -> None:
        act = applied.checked.event.predicate
        if isinstance(act, LedgerRekeyed) and act.reason == "compromised":
            self._compromised_at.add(applied.checked.index)
        for check in self._checks:
            check.observe(applied)

    def conclude(self, checkpoint: Checkpoint) -> None:
        sizes, where = self._replay.state.log_keys, f"against {self._earlier.name}"
        replaced_at = next((size - 1 for size in sizes.values() if size > sizes.get(self._key, inf)), None)
        if replaced_at is None:
            raise Tampering("WRONG_LOG_KEY", where, f"is signed by {self._key}, which is no earlier key of this log")
        try:
            for check in self._checks:
                check.conclude(checkpoint)
            if self._earlier.checkpoint.size > replaced_at:
                why = f"was signed after event {replaced_at}, by the key that this event replaced"
                raise Tampering("WRONG_LOG_KEY", where, why)
        except Tampering as fault:
            if replaced_at not in self._compromised_at:
                raise
            why = f"is signed by a key that event {replaced_at} replaced as compromised, so a thief could be the cause"
            raise Tampering("OLD_KEY_DIFFERS", where, f"{why}: {fault.why}", fault.evidence) from None


class TreeCheck:
    def __init__(self, earlier: EarlierProof, replay: LogReplay) -> None:
        self._earlier, self._replay = earlier, replay
        self._root = merkle.EMPTY_ROOT
        self._first_changed: int | None = None

    def observe(self, applied: Applied) -> None:
        earlier, index = self._earlier, applied.checked.index
        if index + 1 == earlier.checkpoint.size:
            self._root = self._replay.frontier.root()
        leaf = earlier.leaves.get(index)
        if self._first_changed is None and leaf and merkle.leaf_hash(leaf) != applied.checked.leaf_hash:
            self._first_changed = index

    def conclude(self, checkpoint: Checkpoint) -> None:
        earlier = self._earlier
        if self._first_changed is not None:
            fault = fork(earlier.checkpoint, checkpoint)
            why = f"is not the event that {earlier.name} proves there: {fault.why}"
            raise Tampering(fault.code, at_event(self._first_changed), why, fault.evidence)
        if checkpoint.size < earlier.checkpoint.size:
            raise rollback(earlier.checkpoint, checkpoint).within(f"against {earlier.name}")
        if self._root != earlier.checkpoint.root:
            raise fork(earlier.checkpoint, checkpoint).within(f"against {earlier.name}")


class CoverCheck:
    def __init__(self, name: str, cover: Cover, replay: LogReplay) -> None:
        self._name, self._cover, self._replay = name, cover, replay
        self._of_run: dict[int, str] = {}
        self._of_keys: dict[int, str] = {}
        self._named: list[str] = []
        self._as_of = ""
        # A cover of the present answers for the events below this size: all that were recorded well before its time.
        self._answers_for = cover.end
        self._issued_at = datetime.fromisoformat(cover.issued_at)

    def observe(self, applied: Applied) -> None:
        index, event, run = applied.checked.index, applied.checked.event, self._cover.run
        for row in applied.rows:
            if isinstance(row, HistoryRow) and row.run == run:
                self._of_run[index] = event.type
            elif isinstance(row, KeyRow) and row.role:
                self._of_keys[index] = event.type
        if event.subject == run and len(event.manifests) == 1:
            self._named = named_digests(event.manifests[0])
        if index + 1 == self._cover.end:
            self._as_of = applied.checked.recorded_at
        is_later = index >= self._cover.end == self._cover.size
        if is_later and is_ahead(self._issued_at, datetime.fromisoformat(applied.checked.recorded_at)):
            self._answers_for = index + 1

    def conclude(self, _: Checkpoint) -> None:
        cover, state = self._cover, self._replay.state
        belonging = dossier_indexes(
            state,
            of_run=self._of_run,
            of_keys=self._of_keys,
            approvals=[row.log_index for rows in state.approvals.values() for row in rows],
            named=self._named,
            evidence_only=cover.scope == "evidence",
            at=self._answers_for,
        )
        required = [index for index in belonging if index < cover.end]
        first = min(set(required) - set(cover.indexes), default=0)
        kind = (self._of_run | self._of_keys).get(first, "event")
        why = f"this {kind} belongs in the dossier {self._name}, but the cover that the log signed omits it"
        require_complete(required, cover.indexes, why)
        if cover.as_of not in (None, self._as_of):
            why = f"says that it was recorded at {cover.as_of}, but the log says {self._as_of}"
            raise Tampering("BAD_COVER", at_event(cover.end - 1), f"the cover of {self._name} {why}")
        if late := belonging[len(required) :]:
            kind = (self._of_run | self._of_keys).get(late[0], "event")
            why = (
                f"this {kind} was recorded over 10 minutes before {cover.issued_at}, when the log signed the dossier "
                f"{self._name} as current without it. The node that signed it may have run on an old copy of the log"
            )
            raise Tampering("BAD_COVER", at_event(late[0]), why)


class SealCheck:
    def __init__(self, earlier: EarlierProof, seal: Seal, replay: LogReplay) -> None:
        self._earlier, self._seal, self._replay = earlier, seal, replay
        self._replayed: Seal | None = None

    def observe(self, applied: Applied) -> None:
        replay, seal = self._replay, self._seal
        if applied.checked.index + 1 == seal.size:
            runs, root = len(replay.state.runs.in_order()), replay.frontier.root()
            self._replayed = Seal(seal.origin, seal.size, root, replay.recorded_at, runs, replayed_root(replay.state))

    def conclude(self, _: Checkpoint) -> None:
        try:
            if self._replayed:  # otherwise the log is too short, which the tree's check reports
                require_matches_replay(self._seal, self._earlier.checkpoint.text, self._replayed)
        except Tampering as fault:
            raise fault.within(f"against {self._earlier.name}") from None
