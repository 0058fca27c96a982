"""The projections as CSV, rebuilt from the log. docs/auditing.md describes the columns."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from pathlib import Path
from typing import Any, Final

import msgspec

from kiledger.arguments import PathLike
from kiledger.client.client import LedgerClient
from kiledger.watch.reference import reference_copy
from ledger.files.atomic import replacing
from ledger.limits import PAGE_ITEMS
from projections.queries import histories, lookups, search
from projections.queries.reader import LedgerReader

# Each column is `heading=path` in a view, or just the path where its last name will do.
COLUMNS: Final = {
    "runs.csv": "digest index identity.kind identity.title identity.name identity.status identity.hardware "
    "identity.observed_at source=source.slug source.external_id primary.metric primary.statistic primary.value "
    "primary.unit evidence.level evidence.starting_level evidence.contested standing.retracted standing.superseded_by "
    "rank cohort=cohort.id cohort.comparison_key cohort_size=cohort.size",
    "reruns.csv": "run request index runner operator host tolerance expires_at state result_index status value "
    "deviation verdict cause voided counts repeats repeats_ns",
    "attestations.csv": "run event index signer recorded_at kind body author vouched_name=vouched.name observed_ns "
    "environment_summary evidence_url artifact_digest withdrawn redacted banned",
    "history.csv": "run event index type signer role recorded_at level contested redacted",
    "keys.csv": "id key role name operator host granted_at revoked_at revocation_reason distrust_from",
}
_FORMULA_STARTS: Final = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


class Tables(msgspec.Struct, frozen=True):
    size: int
    # The number of rows in each file.
    rows: dict[str, int]


def write_tables(
    client: LedgerClient,
    folder: PathLike,
    *,
    at: int | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Tables:
    """Audit the ledger's log, and write how everything stood at a size, by default the present one."""
    place = Path(folder).expanduser()
    place.mkdir(parents=True, exist_ok=True)
    with client.noticing_a_new_key(), reference_copy(client, progress=progress) as copy, copy.reading(at) as reader:
        client.remember(copy.checkpoint, reader.log.nodes)
        rows = {name: _write(place / name, COLUMNS[name], views) for name, views in _views(reader).items()}
        return Tables(reader.size, rows)


def _views(reader: LedgerReader) -> dict[str, Iterable[tuple[str | None, Any]]]:
    """The views for each file. A view that does not name its run is paired with the run's digest."""
    runs = list(_every(partial(search.run_page, reader, search.RunFilter())))

    def of_runs(page: Callable[..., Any], least_events: int) -> Iterator[tuple[str, Any]]:
        digests = (run.digest for run in runs if run.counts.events >= least_events)
        return ((run, view) for run in digests for view in _every(partial(page, reader, run)))

    def plain(views: Iterable[Any]) -> Iterator[tuple[None, Any]]:
        return ((None, view) for view in views)

    return {
        "runs.csv": plain(runs),
        "reruns.csv": plain(_every(partial(histories.rerun_page, reader))),
        "attestations.csv": of_runs(histories.attestation_page, 2),
        "history.csv": of_runs(histories.history_page, 1),
        "keys.csv": plain(
            key for banned in (False, True) for key in _every(partial(lookups.key_page, reader, banned=banned))
        ),
    }


def _every(page: Callable[[int, str | None], Any]) -> Iterator[Any]:
    cursor = None
    while True:
        found = page(PAGE_ITEMS, cursor)
        yield from found.items
        if (cursor := found.next) is None:
            return


def _write(file: Path, columns: str, views: Iterable[tuple[str | None, Any]]) -> int:
    paths = [column.rpartition("=")[2] for column in columns.split()]
    count = 0
    with replacing(file) as sink:
        writer = csv.writer(text := io.TextIOWrapper(sink, "utf-8", newline=""))
        writer.writerow(headings(columns))
        for run, view in views:
            writer.writerow(run if run and path == "run" else _cell(view, path) for path in paths)
            count += 1
        text.detach()
    return count


def headings(columns: str) -> list[str]:
    return [column.partition("=")[0].rpartition(".")[2] for column in columns.split()]


def _cell(view: Any, path: str) -> object:
    """A spreadsheet would run text that starts like a formula, so that gets an apostrophe in front."""
    value = reduce(lambda owner, name: owner and getattr(owner, name), path.split("."), view)
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    if isinstance(value, bool):
        return str(value).lower()
    is_risky = isinstance(value, str) and (
        value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r", "'"))
    )
    return f"'{value}" if is_risky else value
