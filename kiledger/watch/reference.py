"""The reference copy: a server's log, audited and stored as an honest server would store it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

import sqlalchemy as sa

from kiledger.client.client import LedgerClient, served_entries, served_export
from ledger.store import schema
from ledger.store.database import Database
from ledger.tlog.checkpoint import Checkpoint, fork
from projections.node import loading
from projections.queries.reader import LedgerReader, RankCache
from projections.verify.against import EarlierProof
from projections.verify.replay import Applied, LogReplay
from projections.verify.summary import OutputDigests, summarise


class ReferenceCopy:
    """Not thread-safe. `checkpoint`, `size` and `summary` describe the export, even after the copy catches up."""

    def __init__(
        self,
        client: LedgerClient,
        database: Database,
        replay: LogReplay,
        checkpoint: Checkpoint,
        outputs: OutputDigests,
    ) -> None:
        self.log_key: Final = client.log_key
        self.checkpoint: Final = checkpoint
        self.size: Final = checkpoint.size
        self.summary: Final = summarise(replay, self.log_key, outputs)
        self.newest = checkpoint
        # How many of the export's events were erased by redactions that came after it.
        self.late_erasures = 0
        self.replay: Final = replay
        self._client, self._database = client, database
        self._log_key_text, self._rank_cache = replay.state.first_log_key, RankCache()

    @property
    def has_grown(self) -> bool:
        return self.newest.size > self.size

    @contextmanager
    def reading(self, at: int | None = None) -> Iterator[LedgerReader]:
        """Read the copy at a size, by default the export's."""
        with self._database.read() as session:
            yield LedgerReader(session, self._log_key_text, self._rank_cache, at or self.size)

    def last_event_of(self, run: str) -> int | None:
        """None if the log holds no such run."""
        latest = self.replay.state.latest[run]
        return latest.log_index if latest else None

    def root_at(self, size: int) -> bytes:
        with self.reading() as reader:
            return reader.log.root_at(size)

    def catch_up(self) -> None:
        self.follow(self._client.unproved_checkpoint())

    def follow(self, checkpoint: Checkpoint) -> None:
        """Audit and store the events up to a signed checkpoint. Raises `Tampering` if the log has forked."""
        held = self.newest
        if checkpoint.size <= held.size:
            if checkpoint != held and checkpoint.size and checkpoint.root != self.root_at(checkpoint.size):
                raise fork(checkpoint, held)
            return
        entries = served_entries(self._client, held.size, checkpoint.size)
        loading.extend(self._database, self.replay, entries, checkpoint, self.log_key)
        self.newest, events = checkpoint, schema.events.c
        with self.reading() as reader:
            erased = reader.select(sa.select(events.log_index).where(events.erased_by >= held.size))
        self.late_erasures += sum(index < self.size for (index,) in erased)


@contextmanager
def reference_copy(
    client: LedgerClient,
    against: Sequence[EarlierProof] = (),
    progress: Callable[[int, int], None] = lambda done, total: None,
    observe: Callable[[Applied], None] = lambda applied: None,
) -> Iterator[ReferenceCopy]:
    """Audit the server's export into a temporary database. Raises `Tampering` if the log is at fault."""
    outputs = OutputDigests()

    def step(applied: Applied) -> None:
        outputs.observe(applied)
        observe(applied)

    with (
        TemporaryDirectory(prefix="kiledger-audit-") as folder,
        Database(Path(folder) / "reference.db", disposable=True) as database,
    ):
        with database.change_schema() as connection:
            schema.metadata.create_all(connection)
        with served_export(client, Path(folder)) as (lines, checkpoint):
            replay = loading.load(
                database, lines, checkpoint, client.log_key, against=against, progress=progress, observe=step
            )
        yield ReferenceCopy(client, database, replay, checkpoint, outputs)
