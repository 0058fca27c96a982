"""A backup: a folder with all of a ledger but its private keys.

The export gives the log, and everything that is computed from it. What cannot be computed lies beside it: the seals
with their auditors' signatures, the witnesses' cosignatures, and the artifacts.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Final

import msgspec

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
    """Bring the folder up to date. Only new artifacts are fetched, and erased ones are deleted."""
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        if (folder / EXPORT).exists():  # a log that has lost events must not replace the backup that has them
            client.require_in_history(
                open_under_any(_checkpoint_of(folder), [*client.previous_keys, client.log_key], str(folder))
            )
        witnessed = None
        with suppress(NotFound):
            witnessed = client.http.request("GET", "/v1/witnessed").text
        signatures = _Signatures(list(client.seals()), witnessed)  # before the export, which then covers them
        checkpoint = client.save_export(folder / EXPORT)
        write_atomically(folder / _SIGNATURES, msgspec.json.encode(signatures))
        artifacts = transfer.every_artifact(client)
        missing = transfer.copy_to_folder(client, artifacts, folder / _ARTIFACTS, progress)
    return Contents(checkpoint.size, len(signatures.seals), [*artifacts.values()].count(False) - len(missing), missing)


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
    try:
        signatures = msgspec.json.decode((folder / _SIGNATURES).read_bytes(), type=_Signatures)
    except msgspec.DecodeError as cause:
        raise Unreadable("DAMAGED_FILE", str(folder / _SIGNATURES), str(cause)) from None
    with Node(home, read_only=True) as node, node.reading() as reader:
        checker = SealChecker(node.log_key)
        for view in signatures.seals:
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
    return Contents(size, len(signatures.seals), len(published) - len(missing), missing)


def _checkpoint_of(folder: Path) -> str:
    return header_checkpoint(next(export_lines(InputFile(folder / EXPORT)), b""))
