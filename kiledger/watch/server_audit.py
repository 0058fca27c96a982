"""Holds a live server to a replay of its own log.

Everything is asked for at the replayed size, so writes and redactions may go on meanwhile.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime
from hashlib import sha256
from itertools import zip_longest
from typing import Any, Final

import msgspec

from kiledger.client.client import LedgerClient
from ledger.errors import LedgerError, Refusal, Tampering, at_event
from ledger.events.predicates import ManifestIngested
from ledger.tlog import merkle, tiles
from projections import views
from projections.changes import LevelFollower
from projections.index_rows import ListingRow
from projections.queries.indexer import Card, list_run
from projections.rows import HistoryRow, ManifestRow, RunRow
from projections.rules import ranking
from projections.state import State
from projections.verify.event_index import PackedEventIndex
from projections.verify.replay import Applied, LogReplay

_CODES: Final = {"level": "LEVEL_DIFFERS", "contested": "LEVEL_DIFFERS", "rank": "RANK_DIFFERS"}


# A cohort's eligible runs with their ranks, as they are listed.
Order = list[tuple[int, ranking.Entrant]]


class Mismatch(msgspec.Struct, frozen=True):
    code: str
    where: str
    why: str


class ServerAudit:
    """Give `observe` to the offline audit, then call `compare` with its result."""

    def __init__(self, client: LedgerClient) -> None:
        self._client = client
        self._tree = merkle.MemoryTree()
        self._level_changes: dict[str, dict[int, str]] = defaultdict(dict)
        self._levels = LevelFollower()
        self._manifests = State("", PackedEventIndex())  # only what listing a run looks up
        self._cards: dict[int, str] = {}
        self._histories: dict[str, bytes] = defaultdict(bytes)
        self._log_has_grown = False

    def observe(self, applied: Applied) -> None:
        self._tree.add(applied.hashes)
        event, index = applied.checked.event, applied.checked.index
        if isinstance(event.predicate, ManifestIngested):
            self._manifests.record(event, index, (row for row in applied.rows if isinstance(row, ManifestRow)))
            for row in list_run(self._manifests, event.manifests[0], event.predicate.source, index):
                if isinstance(row, ListingRow):
                    self._cards[index] = row.card
        for row in applied.rows:
            if isinstance(row, HistoryRow):
                self._histories[row.run] = _chained(self._histories[row.run], index, row.type, row.signer)
        for change in self._levels.follow(applied.rows):
            self._level_changes[change.run][index] = change.after

    def compare(self, replay: LogReplay, progress: Callable[[int, int], None]) -> list[Mismatch]:
        size, state = replay.frontier.size, replay.state
        runs = {digest: (run, latest) for digest, run in state.runs.items() if run and (latest := state.latest[digest])}
        orders = _cohort_orders(replay, list(runs.values()))
        ranks = {digest: rank for order in orders.values() for rank, (digest, *_) in order}
        found = [*self._stored_hashes(size), *self._tiles(size)]
        listed = set()
        for view in self._client.runs(at=size):
            listed.add(view.digest)
            if view.digest in runs:
                found += self._compare_run(view, *runs[view.digest], ranks.get(view.digest), replay)
            else:
                found.append(Mismatch("RUN_INVENTED", f"run {view.digest}", "is listed, but is not in the log"))
        for done, (run, latest) in enumerate(runs.values(), 1):
            if run.digest not in listed:
                found.append(Mismatch("RUN_HIDDEN", _place(run, latest), "is in the log, but is not listed"))
            found += _unless_refused(self._run(run, latest, ranks.get(run.digest), replay), _place(run, latest))
            progress(done, len(runs))
        for cohort, order in orders.items():
            found += _unless_refused(self._cohort(cohort, order, size), f"cohort {cohort}")
        return list(dict.fromkeys(found))

    def _stored_hashes(self, size: int) -> Iterator[Mismatch]:
        served = self._client.http.items("/v1/hashes", bytes)
        for index in range(size):
            levels = ((index + 1) & -(index + 1)).bit_length()
            nodes = self._tree.read([(level, index >> level) for level in range(levels)])
            if next(served, None) != b"".join(nodes.values()):
                yield Mismatch(
                    "STORED_HASH_WRONG", at_event(index), "the server holds a tree hash that the leaves do not give"
                )

    def _tiles(self, size: int) -> Iterator[Mismatch]:
        for tile in tiles.tiles_of(size):
            try:
                data = self._client.tile(tile)
            except Tampering as fault:
                yield Mismatch(fault.code, fault.where, fault.why)
                continue
            if tile.level is None:
                data = b"".join(map(merkle.leaf_hash, tiles.unpack_bundle(data)))
            wanted = tiles.hash_tile(tile, self._tree.read)
            if data != wanted:
                pairs = zip(tile.nodes, merkle.split_hashes(data), merkle.split_hashes(wanted), strict=False)
                node = next((node for node, served, right in pairs if served != right), tile.nodes[-1])
                yield Mismatch("BAD_TILE", tile.path, f"differs from the log at event {merkle.last_leaf(node)}")

    def _run(self, run: RunRow, latest: HistoryRow, rank: int | None, replay: LogReplay) -> Iterator[Mismatch]:
        client, size = self._client, replay.frontier.size
        # While the log stands still, ask as any reader would, without `at`.
        view = client.run(run.digest, size if self._log_has_grown else None)
        if view.at != size:
            self._log_has_grown = True
            view = client.run(run.digest, size)
        yield from self._compare_run(view, run, latest, rank, replay)
        wanted = views.rerun_views(run, replay.state.reruns[run.digest], datetime.fromisoformat(replay.recorded_at))
        served = [
            msgspec.structs.replace(each, blocked=None, environment=None, software_differences=())
            for each in client.run_reruns(run.digest, size)
        ]
        if served != wanted:
            index = min(each.result_index or each.index for each in set(served) ^ set(wanted) or wanted)
            yield Mismatch(
                "RERUNS_DIFFER", f"run {run.digest}", f"its replication history differs from the log at event {index}"
            )
        yield from self._history(run, size)
        if latest.events > 1:
            for note in client.attestations(run.digest, size):
                if note.withdrawn != ("withdrawn" in replay.state.marks[note.index]):
                    why = f"the server is wrong about whether event {note.index} is withdrawn"
                    yield Mismatch("HISTORY_DIFFERS", f"run {run.digest}", why)

    def _history(self, run: RunRow, size: int) -> Iterator[Mismatch]:
        level, changes, chain = None, self._level_changes[run.digest], b""
        for item in self._client.history(run.digest, size):
            level, chain = changes.get(item.index, level), _chained(chain, item.index, item.type, item.signer)
            if item.level != level:
                why = f"its history gives the level {item.level} after event {item.index}, but the log gives {level}"
                yield Mismatch("LEVEL_DIFFERS", f"run {run.digest}", why)
                return
        if chain != self._histories[run.digest]:
            yield Mismatch("HISTORY_DIFFERS", f"run {run.digest}", "its history lists other events than the log has")

    def _cohort(self, cohort: str, order: Order, size: int) -> Iterator[Mismatch]:
        items = self._client.http.items(f"/v1/cohorts/{cohort}", views.RankedRun, at=size)
        served = [(item.rank, item.digest, item.value, item.level) for item in items]
        wanted = [(rank, run.digest, run.value, run.level) for rank, run in order]
        for place, (found, right) in enumerate(zip_longest(served, wanted), 1):
            if found != right:
                yield Mismatch(
                    "RANKING_DIFFERS", f"cohort {cohort}", f"its ranking differs from the log's at place {place}"
                )
                break
        records = [run.digest for run in ranking.records(run for _, run in order)]
        if [record.digest for record in self._client.records(cohort, size)] != records:
            yield Mismatch("RANKING_DIFFERS", f"cohort {cohort}", "its records are not those that the log gives")

    def _compare_run(
        self, view: views.RunView, run: RunRow, latest: HistoryRow, rank: int | None, replay: LogReplay
    ) -> Iterator[Mismatch]:
        cohort = replay.state.cohorts[run.cohort] if run.cohort else None
        card = msgspec.json.decode(self._cards[run.log_index], type=Card)
        evidence = views.evidence_view(run, latest, replay.state.reruns[run.digest])
        pairs: dict[str, tuple[Any, Any]] = {
            "level": (view.evidence.level, evidence.level),
            "contested": (view.evidence.contested, evidence.contested),
            "starting level": (view.evidence.starting_level, evidence.starting_level),
            # Only the codes: the server may be another version, which words them otherwise.
            "reasons": ([each.code for each in view.evidence.reasons], [each.code for each in evidence.reasons]),
            "rank": (view.rank, rank),
            "ineligible": (view.ineligible, ranking.ineligible(run, latest)),
            "standing": (view.standing, views.standing_view(latest)),
            "counts": (view.counts, views.counts_view(latest)),
            "cohort": (view.cohort, views.cohort_view(cohort) if cohort else None),
            "measurement": (view.primary, card.primary),
            "identity": (view.identity, card.identity),
            "source": (view.source, card.source),
        }
        for name, (served, right) in pairs.items():
            if served != right:
                why = f"the server gives the {name} {_shown(served)}, but the log gives {_shown(right)}"
                yield Mismatch(_CODES.get(name, "RUN_DIFFERS"), _place(run, latest), why)


def _chained(chain: bytes, index: int, event_type: str, signer: str) -> bytes:
    """A history of any length in 32 bytes."""
    return sha256(chain + f"{index} {event_type} {signer}".encode()).digest()


def _cohort_orders(replay: LogReplay, runs: list[tuple[RunRow, HistoryRow]]) -> dict[str, Order]:
    members: dict[str, dict[str, tuple[RunRow, HistoryRow]]] = defaultdict(dict)
    for run, latest in runs:
        if run.cohort and not ranking.ineligible(run, latest):
            members[run.cohort][run.digest] = run, latest
    orders = {}
    for cohort in filter(None, replay.state.cohorts.values()):
        own = members[cohort.id]
        contenders = sorted((run.value or 0.0, run.digest, run.low, run.high) for run, _ in own.values())
        tied = defaultdict(list)
        for rank, (value, digest, _, _) in ranking.ranked(contenders, ranking.profile(cohort)):
            tied[rank].append(ranking.Entrant(digest, value, own[digest][0].observed, own[digest][1].level))
        orders[cohort.id] = [(rank, run) for rank, group in tied.items() for run in ranking.in_display_order(group)]
    return orders


def _unless_refused(mismatches: Iterator[Mismatch], where: str) -> Iterator[Mismatch]:
    try:
        yield from mismatches
    except LedgerError as error:
        if not isinstance(error, Refusal) and error.code != "PROJECTION_DAMAGED":
            raise
        yield Mismatch("RUN_HIDDEN", where, f"is in the log, but the server answers {error.code}")


def _place(run: RunRow, latest: HistoryRow) -> str:
    return f"run {run.digest} (last touched by event {latest.log_index})"


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
