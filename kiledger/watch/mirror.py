"""A mirror: a verified copy of a ledger, kept in an ordinary data folder with the server's own rules and tables."""

import warnings
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Final

import msgspec
from msgspec.structs import replace

from keys.ed25519 import PrivateKey
from keys.note import VerifierKey
from kiledger.arguments import PathLike, load_witnesses
from kiledger.artifacts.transfer import copy_to_folder
from kiledger.client.client import LedgerClient, served_entries, served_export
from kiledger.client.pin import key_changed
from kiledger.credentials import load_key
from kiledger.watch.auditor import Auditor, SealChecker, newest_seal_within, reason_to_wait, served_seals
from kiledger.watch.copy import cached_results_root, checked_before_blame, keep_shown, last_shown
from kiledger.watch.monitor import Notice, Watch, measured_by, witnessed_so_far
from ledger.errors import Conflict, Tampering
from ledger.files.atomic import locked
from ledger.store.log import Log, WitnessedHead, keep_witnessed
from ledger.store.sql import Session
from ledger.times import now
from ledger.tlog.checkpoint import Checkpoint, require_extends
from ledger.tlog.leaf import decode_leaf
from ledger.witnesses.policy import Witnessed, WitnessPolicy
from projections.node import loading
from projections.node.folder import DataFolder
from projections.node.node import Node
from projections.node.rebuild import migrate
from projections.queries.artifacts import every_artifact
from projections.queries.lookups import manifests_at, run_changes
from projections.queries.rank_moves import moves_by_event
from projections.queries.reader import LedgerReader, RankCache
from projections.verify.against import EarlierProof
from projections.verify.replay import check_entry
from projections.verify.seal import open_seal
from projections.views import SealView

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
    # The size that the address shows, if it lags behind the copy. Such a pass fetches and signs nothing.
    lagging_at: int | None = None
    # What the pass had to leave for later, and why.
    warnings: list[str] = []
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

    def update(self, progress: Progress = lambda done, total: None, *, await_witnesses: bool = False) -> MirrorPass:
        """Fetch and check the new events. They commit together, so an invalid log or a crash changes nothing.

        With `await_witnesses`, too few cosignatures are a warning and not an error, for a caller that will try again.
        """
        if self.home.has_log_key():
            why = "holds a log key, so it is a ledger of its own; give the mirror another folder"
            raise Conflict("NOT_A_MIRROR", str(self._folder), why)
        self._folder.mkdir(parents=True, exist_ok=True)
        with locked(self._folder), self._client.noticing_a_new_key(), checked_before_blame(self.home):
            if not self.home.holds_ledger():
                return self._catch_up(None, progress, await_witnesses)
            with Node(self.home, read_only=True) as node, node.reading() as reader:
                held = node.guard.checked_head(reader.log)[1]
                if shown := self._lagging(reader, held):
                    why = f"shows only the first {shown.size:,} of the copy's {held.size:,} events, so it is lagging"
                    done = self._summary(reader, SealChecker(node.log_key), held)
                    return replace(done, lagging_at=shown.size, warnings=[f"{self._client.http.url} {why}"])
                self._require_key_of_copy(node.log_key)
            self._client.newest = held  # from now on the client requires every checkpoint to extend the copy's
            return self._catch_up(held, progress, await_witnesses)

    def _lagging(self, copy: LedgerReader, held: Checkpoint) -> Checkpoint | None:
        """The address's checkpoint, if its log is a beginning of the copy and it has never shown a longer one."""
        client = self._client
        if client.log_key not in copy.log_keys or (shown := client.unproved_checkpoint()).size >= held.size:
            return None
        before = last_shown(self._folder, client.http.url, copy.log_keys)
        if before and before.size > shown.size:
            return None
        try:
            require_extends(shown, held, copy.log.nodes)
        except Tampering as fault:
            if fault.code == "FORK":
                return None
            raise
        client.remember(shown)
        keep_shown(self._folder, client.http.url, shown)
        return shown

    def _require_key_of_copy(self, held: VerifierKey) -> None:
        """The copy pins its key. What a client pinned on first use is only the server's word, and cannot replace it."""
        client = self._client
        if held not in (*client.previous_keys, client.log_key):
            why = f"is a copy of {held}, but the server's key is {client.log_key}"
            raise Tampering("WRONG_LOG_KEY", str(self._folder), why)
        if held != client.log_key and not client.log_key_was_given:
            raise key_changed(client.http.url, held, client.log_key)

    def _catch_up(self, held: Checkpoint | None, progress: Progress, await_witnesses: bool) -> MirrorPass:
        client, checker = self._client, SealChecker(self._client.log_key)
        left: list[str] = []
        # All of these are fetched before the events, so that an honest log's copy then covers them.
        seals = served_seals(client)
        witnessed = witnessed_so_far(client, self._witnesses, left.append if await_witnesses else None)
        limit = None if self._witnesses is None else witnessed[1].size if witnessed else 0
        # On a busy log the newest seal may always be ahead of the witnesses, so an auditor takes an earlier one too.
        earlier = []
        if self._auditor and limit and any(each.size > limit for each in seals):
            earlier = newest_seal_within(client, limit)

        def check_seals(copy: LedgerReader) -> list[SealView]:
            by_size = {each.size: each for group in (seals, earlier) for each in checker.check(copy, group)}
            return sorted(by_size.values(), key=lambda each: -each.size)

        def before_commit(session: Session) -> None:
            check_seals(LedgerReader(session, str(Log(session).stated_log_key()), RankCache()))

        if held is None:
            self._load(progress, before_commit)
        with Node(self.home, read_only=True) as node:
            if held and (client.checkpoint().size > held.size or node.log_key != client.log_key):
                entries = partial(served_entries, client)
                loading.follow(node.database, client.log_key, client.checkpoint, entries, progress, before_commit)
            node.database.scrub()  # also finishes an erasure that a kill cut short
            with node.reading() as reader:
                keep_shown(self._folder, client.http.url, node.guard.checked_head(reader.log)[1])
                if witnessed:
                    _store_witnessed(reader, *witnessed)
                sound = check_seals(reader)
                signed = self._sign(sound, limit, reader.session, left.append)
                return replace(
                    self._summary(reader, checker, held),
                    seals=[each.size for each in sound],
                    signed=signed,
                    witnessed=witnessed[0] if witnessed else None,
                    warnings=left,
                    missing_artifacts=self._follow_artifacts(reader, progress),
                )

    def _sign(
        self, sound: Sequence[SealView], witnessed_size: int | None, copy: Session, warn: Callable[[str], None]
    ) -> list[int]:
        if self._auditor is None:
            return []
        ready = []
        for view in sound:
            if (why := reason_to_wait(open_seal(view.seal, self._client.log_key), witnessed_size, now())) is None:
                ready.append(view)
            elif str(self._auditor.verifier) not in view.auditors:
                warn(f"the seal at size {view.size:,} is not signed yet: {why}")
        return self._auditor.sign(ready, self._client, copy)

    def _summary(self, copy: LedgerReader, checker: SealChecker, held: Checkpoint | None) -> MirrorPass:
        return MirrorPass(
            size=copy.size,
            appended=copy.size - (held.size if held else 0),
            root=copy.log.root_at(copy.size),
            results_root=cached_results_root(self._folder, copy, lambda: checker.results(copy).root),
            seals=[],
            signed=[],
            witnessed=None,
        )

    def _follow_artifacts(self, copy: LedgerReader, progress: Progress) -> list[str]:
        """What was erased is deleted even by a pass that copies nothing."""
        wanted = {digest: erased for digest, erased in every_artifact(copy).items() if erased or self._copies_artifacts}
        return copy_to_folder(self._client, wanted, self.home.artifacts_folder, progress)

    def _load(self, progress: Progress, before_commit: Callable[[Session], None]) -> None:
        client = self._client
        seen = [EarlierProof("the checkpoint last seen at this address", client.checkpoint())]
        with served_export(client, self._folder) as (lines, checkpoint), self.home.database() as database:
            migrate(database)
            key = client.log_key
            loading.load(database, lines, checkpoint, key, against=seen, progress=progress, before_commit=before_commit)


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
        done, home = self._mirror.update(), self._mirror.home
        for warning in done.warnings:
            warnings.warn(warning, stacklevel=1)
        notices: list[Notice] = []
        with checked_before_blame(home), Node(home, read_only=True) as node, node.reading(snapshot=True) as reader:
            head, checkpoint = node.guard.checked_head(reader.log)
            self.recorded_at = head.recorded_at
            if done.lagging_at is not None:  # `seen` must not pass what this address has shown
                return []
            if self.seen:
                require_extends(self.seen, checkpoint, reader.log.nodes)
            since = self.seen.size if self.seen else 0
            moves = moves_by_event(reader, self._watch.runs, since) if "rank" in self._watch.include else {}
            held = filter(None, (reader.state.runs[run] for run in self._watch.runs))
            measured = {run.digest: measured_by(manifests_at(reader, run.log_index)[0]) for run in held}
            for page in reader.log.pages(head.size, since):
                for entry in page:
                    if self._watch.may_concern(leaf := decode_leaf(entry.leaf)) or leaf.index in moves:
                        checked, changes = check_entry(entry, node.origin, leaf.index), run_changes(reader, leaf.index)
                        notices += self._watch.notices(checked, changes, reader.state, moves.get(leaf.index), measured)
        self.seen = checkpoint
        return notices
