"""A backup: a folder with all of a ledger but its private keys.

The export gives the log, and everything that is computed from it. What cannot be computed lies beside it: the seals
with their auditors' signatures, the witnesses' cosignatures, and the artifacts.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Final

import msgspec

from keys.errors import FormatError
from keys.note import VerifierKey, key_named_in
from kiledger.artifacts import transfer
from kiledger.client.client import LedgerClient
from kiledger.watch.auditor import SealChecker
from ledger.errors import NotFound, Tampering, Unreadable
from ledger.files.atomic import locked, write_atomically
from ledger.files.source import InputFile, export_lines
from ledger.store.artifacts import ArtifactStore
from ledger.store.log import WitnessedHead, keep_witnessed
from ledger.tlog.checkpoint import open_checkpoint, open_under_any, require_extends
from ledger.tlog.export import header_checkpoint
from projections.node.folder import DataFolder
from projections.node.node import Node
from projections.node.sealing import signer_of
from projections.queries.artifacts import every_artifact
from projections.views import SealView

Progress = Callable[[int, int], None]

EXPORT: Final = "export.jsonl.zst"
_SIGNATURES: Final = "signatures.json"
_ARTIFACTS: Final = "artifacts"


class _Signatures(msgspec.Struct, frozen=True):
    seals: list[SealView]
    witnessed: str | None


class Contents(msgspec.Struct, rename="camel", frozen=True):
    size: int
    seals: int
    artifacts: int
    # These are published, but their bytes were not there to copy.
    missing_artifacts: list[str]


def back_up(client: LedgerClient, folder: Path, progress: Progress) -> Contents:
    """Bring the folder up to date. It fetches only new artifacts, deletes erased ones, and keeps its signatures."""
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        kept, log_keys = _Signatures([], None), [*client.previous_keys, client.log_key]
        if (folder / EXPORT).exists():  # a log that has lost events must not replace the backup that has them
            client.require_in_history(open_under_any(_checkpoint_of(folder), log_keys, str(folder)))
            with suppress(FileNotFoundError):  # the first backup may have stopped before it wrote them
                kept = _signatures_in(folder)
        witnessed = None
        with suppress(NotFound):
            witnessed = client.http.request("GET", "/v1/witnessed").text
        served = _Signatures(list(client.seals()), witnessed)  # before the export, which then covers them
        signatures = _merged(kept, served, log_keys, str(folder / _SIGNATURES))
        checkpoint = client.save_export(folder / EXPORT)
        write_atomically(folder / _SIGNATURES, msgspec.json.encode(signatures))
        artifacts = transfer.every_artifact(client)
        missing = transfer.copy_to_folder(client, artifacts, folder / _ARTIFACTS, progress)
    seals = len(_in_force(signatures.seals, log_keys))
    return Contents(checkpoint.size, seals, [*artifacts.values()].count(False) - len(missing), missing)


def copy_witness_policy(source: DataFolder, destination: DataFolder) -> None:
    """A restored ledger must obey the same witnesses, as they are what notices that a backup was stale."""
    if source.folder and (policy := source.witness_policy()):
        destination.keep_witness_policy(policy)


def holds_its_log(home: DataFolder, folder: Path) -> bool:
    """Whether an earlier attempt has restored the backup's log, so that only the rest is left to do."""
    if not home.holds_ledger():
        return False
    with Node(home, read_only=True) as node, node.reading() as reader:
        return reader.head.checkpoint == _checkpoint_of(folder)


def restore_the_rest(home: DataFolder, folder: Path, store: ArtifactStore, progress: Progress) -> Contents:
    """Once the log is restored. Every seal, signature of an auditor and artifact is checked against it."""
    signatures = _signatures_in(folder)
    with Node(home, read_only=True) as node, node.reading() as reader:
        checker, seals = SealChecker(node.log_key), _in_force(signatures.seals, reader.log_keys)
        for view in seals:
            checker.check(reader, [view])
        if signatures.witnessed:
            witnessed = open_under_any(signatures.witnessed, reader.log_keys, str(folder / _SIGNATURES))
            require_extends(witnessed, open_checkpoint(reader.head.checkpoint, node.log_key), reader.log.nodes)
            # No witness can have cosigned before its last event. The time serves only to report its age.
            earliest = int(datetime.fromisoformat(reader.log.recorded_at(witnessed.size - 1)).timestamp())
            keep_witnessed(reader.session, WitnessedHead(witnessed.size, earliest, witnessed.text))
        size, published = reader.size, [digest for digest, erased in every_artifact(reader).items() if not erased]
    lacking = sorted(set(published) - store.held(published))
    missing = []
    for done, digest in enumerate(lacking, 1):
        if not (file := folder / _ARTIFACTS / digest.removeprefix("sha256:")).exists():
            missing.append(digest)
        elif InputFile(file).digest != digest:
            raise Tampering("DIGEST_MISMATCH", str(file), "is damaged; remove or replace it, and run this again")
        else:
            with file.open("rb") as stream:
                store.write(digest, stream)
        progress(done, len(lacking))
    return Contents(size, len(seals), len(published) - len(missing), missing)


def _signatures_in(folder: Path) -> _Signatures:
    try:
        return msgspec.json.decode((folder / _SIGNATURES).read_bytes(), type=_Signatures)
    except msgspec.DecodeError as cause:
        raise Unreadable("DAMAGED_FILE", str(folder / _SIGNATURES), str(cause)) from None


def _merged(kept: _Signatures, served: _Signatures, log_keys: Sequence[VerifierKey], where: str) -> _Signatures:
    """A ledger that was restored from a bare export has lost its signatures, and the backup may be their last copy."""
    seals = {view.size: view for view in kept.seals}
    for view in served.seals:
        seals[view.size] = _with_auditors_of(seals[view.size], view, where) if view.size in seals else view
    witnessed = max(  # of two that are as large, the served one
        filter(None, [served.witnessed, kept.witnessed]),
        key=lambda text: open_under_any(text, log_keys, where).size,
        default=None,
    )
    return _Signatures([seals[size] for size in sorted(seals, reverse=True)], witnessed)


def _with_auditors_of(kept: SealView, served: SealView, where: str) -> SealView:
    """An auditor signs only the seal's text, so its line also holds under a new log key."""
    text, _, signed = kept.seal.rpartition("\n\n")
    if not served.seal.startswith(f"{text}\n\n"):
        why = f"holds another seal of size {kept.size} than the ledger serves; audit the ledger to see which is false"
        raise Tampering("FALSE_SEAL", where, why, {"kept": kept.seal, "served": served.seal})
    try:
        lost = [VerifierKey.parse(each) for each in kept.auditors if each not in served.auditors]
    except FormatError as cause:
        raise Unreadable("DAMAGED_FILE", where, f"an auditor of the seal of size {kept.size}: {cause}") from None
    lines = {str(key): line for line in signed.splitlines(True) if (key := signer_of(line, f"{text}\n", lost))}
    return SealView(served.size, served.seal + "".join(lines.values()), sorted([*served.auditors, *lines]))


def _in_force(seals: Sequence[SealView], log_keys: Sequence[VerifierKey]) -> list[SealView]:
    """Without those of a replaced log key, which no ledger serves."""
    return [view for view in seals if key_named_in(view.seal, reversed(log_keys)) not in log_keys[:-1]]


def _checkpoint_of(folder: Path) -> str:
    return header_checkpoint(next(export_lines(InputFile(folder / EXPORT)), b""))
