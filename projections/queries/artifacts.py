"""What the log says about artifacts: which are published or erased, and which runs name them.

The log cannot say whether the bytes are held. So these views call a published artifact `missing`, and the server
changes that to `held` once it has asked the store.
"""

from collections.abc import Collection, Iterator, Sequence

import msgspec
import sqlalchemy as sa

from ledger.errors import Gone, NotFound
from ledger.events import predicates as p
from ledger.events.statement import read_predicate
from ledger.store.sql import Query, among
from projections.queries import lookups
from projections.queries.indexer import artifacts_named_by
from projections.queries.reader import LedgerReader, cards_of, digest_prefix, digests_starting, only
from projections.rows import ArtifactRow, RunRow
from projections.rules import artifacts, evidence
from projections.store import tables as t
from projections.views import ArtifactState, ArtifactStatus, RunArtifact

_m, _r, _a, _h = t.mentions.c, t.runs.c, t.artifacts.c, t.history.c
_runs_of_it = sa.select(sa.func.count()).where(_r.implementation == _m.manifest, _r.log_index < t.SIZE)
_MENTIONS = Query(
    sa.select(_m.digest, _m.license, _runs_of_it.scalar_subquery()).where(
        among(_m.digest, "digests"), _m.log_index < t.SIZE
    )
)
_SOURCES = Query(
    sa.select(_m.manifest, _m.digest).where(among(_m.manifest, "manifests"), _m.role == "source", _m.log_index < t.SIZE)
)
_NEWEST_CHECKS = 5


def state_of(reader: LedgerReader, digest: str) -> ArtifactState:
    row = artifacts.newest(reader.state, digest)
    return "unpublished" if row is None else "erased" if row.erased else "missing"


def published_digest(reader: LedgerReader, name: str) -> str:
    """The whole digest of an artifact that is published now."""
    if len(digest := digest_prefix(name)) < len("sha256:") + 64:
        digest = only(digests_starting(reader, digest, [_a.digest]), "artifact", name)
    row = artifacts.newest(reader.state, digest)
    if row is None:
        raise NotFound("UNKNOWN_ARTIFACT", f"artifact {digest}", "is not published in this ledger")
    if row.erased:
        raise Gone("ARTIFACT_ERASED", f"artifact {digest}", f"was erased by a maintainer at event {row.log_index}")
    return digest


def statuses(reader: LedgerReader, digests: Sequence[str]) -> list[ArtifactStatus]:
    """Those of the digests that were ever published, or that a manifest names."""
    reader.state.rows(ArtifactRow).prefetch(digests)
    runs, licences = dict[str, int](), dict[str, str]()
    for digest, licence, count in reader.session.rows(_MENTIONS, digests=list(digests), size=reader.size):
        runs[digest] = runs.get(digest, 0) + count
        licences |= {digest: licence} if licence else {}
    return [
        ArtifactStatus(
            digest, state, _licence(reader, digest) or licences.get(digest), digest in runs, runs.get(digest, 0)
        )
        for digest in dict.fromkeys(digests)
        if (state := state_of(reader, digest)) != "unpublished" or digest in runs
    ]


def every_artifact(reader: LedgerReader) -> dict[str, bool]:
    """Each digest that was ever published, and whether it is erased now."""
    return dict(reader.select(sa.select(_a.digest, _a.erased).where(_a.log_index < t.SIZE).order_by(_a.log_index)))


def erased_since(reader: LedgerReader, since: int) -> list[str]:
    """What an event from that index on erased, and is not published again."""
    aside = t.asides.c
    erasures = sa.select(aside.subject).where(aside.type == p.ArtifactErased.TYPE, aside.log_index >= since)
    digests = {digest for (digest,) in reader.select(erasures.where(aside.log_index < t.SIZE))}
    return [digest for digest in digests if state_of(reader, digest) == "erased"]


def sources_of(reader: LedgerReader, implementations: Collection[str]) -> dict[str, str]:
    """The digest of each implementation's source file, where it states one."""
    return dict(reader.session.rows(_SOURCES, manifests=list(implementations), size=reader.size))


def of_run(reader: LedgerReader, name: str) -> list[RunArtifact]:
    """Each state is the present one even in a read of the past, because an erasure reaches back."""
    present = reader.at(reader.head.size)
    named = dict.fromkeys(_named_by(reader, reader.run(name)))
    return [
        RunArtifact(digest, role, state_of(present, digest), _licence(present, digest), request)
        for digest, role, request in named
    ]


def _named_by(reader: LedgerReader, run: RunRow) -> Iterator[tuple[str, str, str | None]]:
    """Each digest with its role, and the request if a rerun names it."""
    implementation = reader.state.manifests[run.implementation or ""]
    for row in filter(None, (implementation, run)):
        named = artifacts_named_by(lookups.manifests_at(reader, row.log_index)[0])
        yield from ((digest, role, None) for digest, role in named.items())
    source = cards_of(reader, [run.digest])[run.digest].source
    snapshots = [source and source.snapshot_digest, *_checked_snapshots(reader, run)]
    yield from ((digest, "snapshot", None) for digest in snapshots if digest)
    for result in evidence.results(reader.state.reruns[run.digest]):
        for digest, role in artifacts_named_by(lookups.manifests_at(reader, result.completed_at or 0)[0]).items():
            yield digest, "record" if result.repeats and role == "logs" else "output", result.request


def _checked_snapshots(reader: LedgerReader, run: RunRow) -> Iterator[str]:
    """Only the newest few, since a nightly job may check a run for years."""
    checks = sa.select(_h.log_index).where(_h.run == run.digest, t.IS_EVIDENCE, _h.type == p.SourceChecked.TYPE)
    newest = checks.where(_h.log_index < t.SIZE).order_by(_h.log_index.desc()).limit(_NEWEST_CHECKS)
    for entry in reader.log.entries([index for (index,) in reader.select(newest)]).values():
        if isinstance(said := entry.payload and read_predicate(entry.payload), p.SourceChecked):
            yield said.snapshot_digest


def _licence(reader: LedgerReader, digest: str) -> str | None:
    row = artifacts.newest(reader.state, digest)
    return msgspec.json.decode(row.license_json, type=str) if row and row.license_json else None
