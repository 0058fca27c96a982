"""Holding a log to something that it signed earlier: a checkpoint, a receipt, a dossier, a seal or an export."""

import msgspec

from keys.note import VerifierKey
from ledger.errors import Tampering, at_event
from ledger.files.source import InputFile
from ledger.manifests.manifest import named_digests
from ledger.tlog import merkle
from ledger.tlog.checkpoint import Checkpoint, fork, open_checkpoint, rollback
from ledger.tlog.leaf import decode_leaf
from ledger.tlog.receipt import Receipt, require_included, verify_receipt
from projections.rows import HistoryRow, KeyRow
from projections.rules.results import replayed_results, results_root
from projections.verify.certificate import Certificate, verify_certificate
from projections.verify.contents import dossier_indexes
from projections.verify.cover import Cover, require_complete
from projections.verify.dossier_format import open_cover
from projections.verify.files import read_proof
from projections.verify.replay import Applied, LogReplay
from projections.verify.seal import Seal, open_seal, require_true


class EarlierProof(msgspec.Struct, frozen=True):
    name: str
    # For a certificate, the size and root that its seal signs, with the seal as the text.
    checkpoint: Checkpoint
    # The leaves that it proves, by index. They let a fork be placed at an event.
    leaves: dict[int, bytes] = {}
    cover: Cover | None = None
    seal: Seal | None = None

    def checks(self, replay: LogReplay) -> list["TreeCheck | CoverCheck | SealCheck"]:
        """Each observes the replay, and concludes once that is known to be the history that the log signed."""
        return [
            *([SealCheck(self, self.seal, replay)] if self.seal else []),
            TreeCheck(self, replay),
            *([CoverCheck(self.name, self.cover, replay)] if self.cover else []),
        ]


def read_earlier(file: InputFile, log_key: VerifierKey) -> EarlierProof:
    proof = read_proof(file)
    try:
        if isinstance(proof, str):
            return EarlierProof(file.name, open_checkpoint(proof, log_key))
        if isinstance(proof, Receipt):
            return EarlierProof(file.name, verify_receipt(proof, log_key)[1], {proof.index: proof.leaf})
        if isinstance(proof, Certificate):
            verify_certificate(proof, log_key)
            seal = open_seal(proof.seal, log_key)
            return EarlierProof(file.name, Checkpoint(seal.size, seal.root, proof.seal), seal=seal)
        cover, checkpoint = open_cover(proof, log_key)
        leaves = {}
        for entry in proof.events:
            index = decode_leaf(entry.leaf).index
            require_included(entry.leaf, index, entry.proof, checkpoint)
            leaves[index] = entry.leaf
        return EarlierProof(file.name, checkpoint, leaves, cover)
    except Tampering as fault:
        raise fault.within(file.name) from None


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

    def conclude(self, _: Checkpoint) -> None:
        cover = self._cover
        required = dossier_indexes(
            of_run=self._of_run,
            of_keys=self._of_keys,
            named=[row for digest in self._named if (row := self._replay.state.manifests[digest])],
            evidence_only=cover.scope == "evidence",
            at=cover.end,
        )
        first = min(set(required) - set(cover.indexes), default=0)
        kind = (self._of_run | self._of_keys).get(first, "manifest.ingested")
        why = f"this {kind} belongs in the dossier {self._name}, but the cover that the log signed omits it"
        require_complete(required, cover.indexes, why)
        if cover.as_of not in (None, self._as_of):
            why = f"says that it was recorded at {cover.as_of}, but the log says {self._as_of}"
            raise Tampering("BAD_COVER", at_event(cover.end - 1), f"the cover of {self._name} {why}")


class SealCheck:
    def __init__(self, earlier: EarlierProof, seal: Seal, replay: LogReplay) -> None:
        self._earlier, self._seal, self._replay = earlier, seal, replay
        self._replayed: Seal | None = None

    def observe(self, applied: Applied) -> None:
        replay, seal = self._replay, self._seal
        if applied.checked.index + 1 == seal.size:
            results, root = replayed_results(replay.state), replay.frontier.root()
            self._replayed = Seal(seal.origin, seal.size, root, replay.recorded_at, len(results), results_root(results))

    def conclude(self, _: Checkpoint) -> None:
        try:
            if self._replayed:  # otherwise the log is too short, which the tree's check reports
                require_true(self._seal, self._earlier.checkpoint.text, self._replayed)
        except Tampering as fault:
            raise fault.within(f"against {self._earlier.name}") from None
