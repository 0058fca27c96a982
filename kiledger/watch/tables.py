"""The projections as CSV, rebuilt from the log. docs/auditing.md describes the columns."""

import io
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import lru_cache, partial, reduce
from pathlib import Path
from typing import Any, Final

import msgspec

from kiledger.arguments import PathLike
from kiledger.client.client import LedgerClient
from kiledger.spreadsheets import CsvForm, encoding_of, value_ns, write_csv
from kiledger.watch.copy import checked_before_blame
from kiledger.watch.mirror import Mirror, Progress
from kiledger.watch.reference import reference_copy
from ledger.files.atomic import replacing
from ledger.limits import PAGE_ITEMS
from ledger.manifests.manifest import Manifest
from projections.citations import authors_of, shape_of
from projections.node.node import Node
from projections.queries import histories, lookups, search
from projections.queries.reader import LedgerReader
from projections.views import RunView

# Each column is `heading=path` in a view, or just the path where its last name will do.
COLUMNS: Final = {
    "runs.csv": "digest index identity.kind identity.title identity.name identity.status identity.hardware "
    "identity.observed_at source=source.slug source.external_id primary.metric primary.statistic primary.value "
    "primary.unit evidence.level evidence.starting_level evidence.contested standing.retracted standing.superseded_by "
    "rank cohort=cohort.id cohort.comparison_key cohort_size=cohort.size value_ns author identity.benchmark shape",
    "reruns.csv": "run request index runner operator host tolerance expires_at state result_index status value "
    "deviation verdict cause voided counts repeats repeats_ns",
    "attestations.csv": "run event index signer recorded_at kind body author vouched_name=vouched.name observed_ns "
    "environment_summary evidence_url artifact_digest withdrawn redacted banned",
    "history.csv": "run event index type signer role recorded_at level contested redacted",
    "keys.csv": "id key role name operator host granted_at revoked_at revocation_reason distrust_from",
}
# Many runs share a workload or an implementation, so this many of each are read only once.
_REMEMBERED: Final = 4096


class Tables(msgspec.Struct, frozen=True):
    size: int
    # The number of rows in each file.
    rows: dict[str, int]


class _DescribedRun(RunView, frozen=True, kw_only=True):
    value_ns: Decimal | None
    author: str
    shape: str | None


def write_tables(
    client: LedgerClient,
    folder: PathLike,
    *,
    at: int | None = None,
    form: CsvForm = "plain",
    mirror: PathLike | None = None,
    progress: Progress = lambda done, total: None,
) -> Tables:
    """Audit the ledger's log, and write how everything stood at a size, by default the present one.

    With the folder of a `mirror`, that is brought up to date and read, so only the events that it lacks are audited.
    """
    place = Path(folder).expanduser()
    place.mkdir(parents=True, exist_ok=True)
    audited = _replayed(client, at, progress) if mirror is None else _mirrored(Mirror(mirror, client), at, progress)
    with audited as reader:
        rows = {name: _write(place / name, COLUMNS[name], views, form) for name, views in _views(reader).items()}
        return Tables(reader.size, rows)


@contextmanager
def _replayed(client: LedgerClient, at: int | None, progress: Progress) -> Iterator[LedgerReader]:
    with client.noticing_a_new_key(), reference_copy(client, progress=progress) as copy, copy.reading(at) as reader:
        client.remember(copy.checkpoint, reader.log.nodes)
        yield reader


@contextmanager
def _mirrored(mirror: Mirror, at: int | None, progress: Progress) -> Iterator[LedgerReader]:
    done = mirror.update(progress)
    for warning in done.warnings:
        warnings.warn(warning, stacklevel=1)
    with (
        checked_before_blame(mirror.home),
        Node(mirror.home, read_only=True) as node,
        node.reading(at or done.size, snapshot=True) as reader,
    ):
        yield reader


def _views(reader: LedgerReader) -> dict[str, Iterable[tuple[str | None, Any]]]:
    """The views for each file. A view that does not name its run is paired with the run's digest."""
    runs = list(_every(partial(search.run_page, reader, search.RunFilter())))

    def of_runs(page: Callable[..., Any], least_events: int) -> Iterator[tuple[str, Any]]:
        digests = (run.digest for run in runs if run.counts.events >= least_events)
        return ((run, view) for run in digests for view in _every(partial(page, reader, run)))

    def plain(views: Iterable[Any]) -> Iterator[tuple[None, Any]]:
        return ((None, view) for view in views)

    return {
        "runs.csv": plain(_described(reader, runs)),
        "reruns.csv": plain(_every(partial(histories.rerun_page, reader))),
        "attestations.csv": of_runs(histories.attestation_page, 2),
        "history.csv": of_runs(histories.history_page, 1),
        "keys.csv": plain(
            key for banned in (False, True) for key in _every(partial(lookups.key_page, reader, banned=banned))
        ),
    }


def _described(reader: LedgerReader, runs: Iterable[RunView]) -> Iterator[_DescribedRun]:
    def held(digest: str | None) -> Manifest | None:
        return lookups.manifest(reader, digest) if digest and reader.state.manifests[digest] else None

    author = lru_cache(_REMEMBERED)(lambda digest: ", ".join(authors_of(held(digest))))
    shape = lru_cache(_REMEMBERED)(lambda digest: shape_of(held(digest)))
    for run in runs:
        named = run.identity.digests
        yield _DescribedRun(
            **msgspec.structs.asdict(run),
            value_ns=value_ns(run.primary),
            author=author(named.get("implementation")),
            shape=shape(named["workload"]),
        )


def _every(page: Callable[[int, str | None], Any]) -> Iterator[Any]:
    cursor = None
    while True:
        found = page(PAGE_ITEMS, cursor)
        yield from found.items
        if (cursor := found.next) is None:
            return


def _write(file: Path, columns: str, views: Iterable[tuple[str | None, Any]], form: CsvForm) -> int:
    paths = [column.rpartition("=")[2] for column in columns.split()]
    rows = ([run if run and path == "run" else _member(view, path) for path in paths] for run, view in views)
    with replacing(file) as sink:
        count = write_csv(text := io.TextIOWrapper(sink, encoding_of(form), newline=""), headings(columns), rows, form)
        text.detach()
    return count


def headings(columns: str) -> list[str]:
    return [column.partition("=")[0].rpartition(".")[2] for column in columns.split()]


def _member(view: Any, path: str) -> object:
    return reduce(lambda owner, name: owner and getattr(owner, name), path.split("."), view)
