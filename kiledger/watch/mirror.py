"""A mirror: a verified copy of a ledger, kept in an ordinary data folder with the server's own rules and tables."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Final

import msgspec

from keys.ed25519 import PrivateKey
from kiledger.arguments import PathLike, load_witnesses
from kiledger.artifacts.transfer import copy_to_folder
from kiledger.client.client import LedgerClient, served_entries, served_export
from kiledger.credentials import load_key
from kiledger.watch.auditor import Auditor, SealChecker, served_seals
from kiledger.watch.monitor import Notice, Watch
from ledger.errors import Conflict, Tampering
from ledger.files.atomic import locked, write_atomically
from ledger.store.log import Log, WitnessedHead, keep_witnessed
from ledger.store.sql import Session
from ledger.tlog.checkpoint import Checkpoint, require_extends
from ledger.tlog.leaf import decode_leaf
from ledger.witnesses.policy import Witnessed, WitnessPolicy
from projections.node import loading
from projections.node.folder import DataFolder
from projections.node.node import Node
from projections.node.rebuild import migrate
from projections.queries.artifacts import every_artifact
from projections.queries.lookups import run_changes
from projections.queries.reader import LedgerReader, RankCache
from projections.queries.seals import last_change
from projections.verify.against import EarlierProof
from projections.verify.replay import check_entry

Progress = Callable[[int, int], None]


class MirrorPass(msgspec.Struct, rename="camel", frozen=True):
    size: int
    appended: int
    root: bytes
    results_root: bytes
    # The sizes of the seals that the replay confirmed, and of those among them that this pass signed.
    seals: list[int]
    signed: list[int]
    # None without a witness policy, or if the log shows no witnessed checkpoint.
    witnessed: Witnessed | None
    # If artifacts are copied: those that are published, but that the ledger could not give.
    missing_artifacts: list[str] = []


class Mirror:
    def __init__(
        self,
        folder: PathLike,
        client: LedgerClient,
        *,
        witnesses: WitnessPolicy | PathLike | None = None,
        sign: PrivateKey | PathLike | None = None,
        name: str | None = None,
        database_url: str | None = None,
        artifacts: bool = False,
    ) -> None:
        """Given a key in `sign` and a `name`, the mirror also acts as an auditor and signs seals."""
        self._folder, self._client = Path(folder).expanduser(), client
        self.home: Final = DataFolder(self._folder, database_url)
        self._copies_artifacts = artifacts
        self._witnesses = None if witnesses is None else load_witnesses(witnesses)
        self._auditor = None if sign is None else Auditor(load_key(sign), name or "")

    def update(self, progress: Progress = lambda done, total: None) -> MirrorPass:
        """Fetch and check the new events. They commit together, so an invalid log or a crash changes nothing."""
        if self.home.has_log_key():
            why = "holds a log key, so it is a ledger of its own; give the mirror another folder"
            raise Conflict("NOT_A_MIRROR", str(self._folder), why)
        self._folder.mkdir(parents=True, exist_ok=True)
        with locked(self._folder), self._client.noticing_a_new_key():
            held = self._resume_from_copy()
            # Both are fetched before the events, so that an honest log's copy then covers them.
            seals = served_seals(self._client)
            witnessed = self._client.witnessed(self._witnesses) if self._witnesses else None
            client, checker = self._client, SealChecker(self._client.log_key)

            def check_seals(session: Session) -> None:
                checker.check(LedgerReader(session, str(Log(session).stated_log_key()), RankCache()), seals)

            if held is None:
                self._load(progress, check_seals)
            with Node(self.home, read_only=True) as node:
                if held and (client.checkpoint().size > held.size or node.log_key != client.log_key):
                    entries = partial(served_entries, client)
                    loading.follow(node.database, client.log_key, client.checkpoint, entries, progress, check_seals)
                node.database.scrub()  # also finishes an erasure that a kill cut short
                with node.reading() as reader:
                    if witnessed:
                        _store_witnessed(reader, *witnessed)
                    sound = checker.check(reader, seals)
                    signed = self._auditor.sign(sound, self._client, reader.session) if self._auditor else []
                    return MirrorPass(
                        size=reader.size,
                        appended=reader.size - (held.size if held else 0),
                        root=reader.log.root_at(reader.size),
                        results_root=self._results_root(reader, checker),
                        seals=[each.size for each in sound],
                        signed=signed,
                        witnessed=witnessed[0] if witnessed else None,
                        missing_artifacts=self._follow_artifacts(every_artifact(reader), progress),
                    )

    def _follow_artifacts(self, erased_by_digest: dict[str, bool], progress: Progress) -> list[str]:
        """What was erased is deleted even by a pass that copies nothing."""
        wanted = {digest: erased for digest, erased in erased_by_digest.items() if erased or self._copies_artifacts}
        return copy_to_folder(self._client, wanted, self.home.artifacts_folder, progress)

    def _resume_from_copy(self) -> Checkpoint | None:
        """The copy's checkpoint. From now on the client requires every checkpoint to extend it."""
        if not self.home.holds_ledger():
            return None
        with Node(self.home, read_only=True) as node, node.reading() as reader:
            if node.log_key not in (*self._client.previous_keys, self._client.log_key):
                why = f"is a copy of {node.log_key}, but the server's key is {self._client.log_key}"
                raise Tampering("WRONG_LOG_KEY", str(self._folder), why)
            self._client.newest = checkpoint = node.guard.checked_head(reader.log)[1]
        return checkpoint

    def _load(self, progress: Progress, before_commit: Callable[[Session], None]) -> None:
        client = self._client
        seen = [EarlierProof("the checkpoint last seen at this address", client.checkpoint())]
        with served_export(client, self._folder) as (lines, checkpoint), self.home.database() as database:
            migrate(database)
            key = client.log_key
            loading.load(database, lines, checkpoint, key, against=seen, progress=progress, before_commit=before_commit)

    def _results_root(self, reader: LedgerReader, checker: SealChecker) -> bytes:
        """Cached in a file, together with the log's root at the last event that may have changed a result."""
        file, changed = self._folder / "results-root", last_change(reader) or 0
        stamp = f"{reader.head.rebuilds} {reader.log.root_at(changed + 1).hex()} ".encode()
        with suppress(FileNotFoundError, ValueError):
            if (kept := file.read_bytes()).startswith(stamp):
                return bytes.fromhex(kept.removeprefix(stamp).decode())
        root = checker.results(reader).root
        write_atomically(file, stamp + f"{root.hex()}\n".encode())
        return root


def _store_witnessed(reader: LedgerReader, witnessed: Witnessed, checkpoint: Checkpoint) -> None:
    if witnessed.cosigned_at:
        time = int(datetime.fromisoformat(witnessed.cosigned_at).timestamp())
        keep_witnessed(reader.session, WitnessedHead(checkpoint.size, time, checkpoint.text))


class MirrorMonitor:
    """A monitor that reads from a mirror, and so replays only the events that the copy lacks."""

    def __init__(self, mirror: Mirror, watch: Watch, seen: Checkpoint | None = None) -> None:
        """`seen` is where an earlier monitor stopped. The copy may be ahead of it, if others update it too."""
        self.seen, self.recorded_at = seen, ""
        self._mirror, self._watch = mirror, watch

    def poll(self) -> list[Notice]:
        self._mirror.update()
        notices: list[Notice] = []
        with Node(self._mirror.home, read_only=True) as node, node.reading(snapshot=True) as reader:
            head, checkpoint = node.guard.checked_head(reader.log)
            if self.seen:
                require_extends(self.seen, checkpoint, reader.log.nodes)
            for page in reader.log.pages(head.size, self.seen.size if self.seen else 0):
                for entry in page:
                    if self._watch.may_concern(leaf := decode_leaf(entry.leaf)):
                        checked = check_entry(entry, node.origin, leaf.index)
                        notices += self._watch.notices(checked, run_changes(reader, leaf.index), reader.state)
        self.seen, self.recorded_at = checkpoint, head.recorded_at
        return notices
