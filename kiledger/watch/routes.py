"""The read routes that the live audit compares, each with the query that answers it on an honest server."""

import re
from collections.abc import Callable
from typing import Final

import msgspec

from ledger.limits import PAGE_ITEMS
from projections.queries import cohorts, feed, histories, lookups, runs, search
from projections.queries.reader import LedgerReader
from projections.views import Page
from projections.wire import LogSize

LEDGER: Final = "/v1/ledger"
SIZE: Final = "/v1/ledger/size"
TOTALS: Final = "/v1/totals"
EVENTS: Final = "/v1/events"
EVENT: Final = "/v1/events/{id}"
LEVEL_CHANGES: Final = "/v1/events/{id}/level-changes"
MANIFEST: Final = "/v1/manifests/{digest}"
MANIFEST_LOOKUPS: Final = "/v1/manifest-lookups"
RUNS: Final = "/v1/runs"
RUN: Final = "/v1/runs/{digest}"
HISTORY: Final = "/v1/runs/{digest}/history"
RUN_RERUNS: Final = "/v1/runs/{digest}/reruns"
ATTESTATIONS: Final = "/v1/runs/{digest}/attestations"
DOSSIER: Final = "/v1/runs/{digest}/dossier"
COHORT: Final = "/v1/cohorts/{id}"
RECORDS: Final = "/v1/cohorts/{id}/records"
KEYS: Final = "/v1/keys"
KEY: Final = "/v1/keys/{id}"
ACTS: Final = "/v1/keys/{id}/acts"
RERUNS: Final = "/v1/reruns"
REPORTS: Final = "/v1/reports"
CHANGES: Final = "/v1/changes"
COHORTS: Final = "/v1/cohorts"
COHORT_HISTORY: Final = "/v1/cohorts/{id}/history"


class Question(msgspec.Struct, frozen=True):
    """One request. Without `at`, it asks for the present, as most readers do."""

    route: str
    name: str = ""
    filters: dict[str, str] = {}
    at: int | None = None
    # Ask for only so many items of a list, and not for all its pages.
    first: int | None = None
    page_items: int = PAGE_ITEMS
    cursor: str | None = None
    # The body of a manifest look-up.
    digests: tuple[str, ...] = ()
    # Release 1.0 lacks the route or the filter, or finds other words.
    is_newer_than_1_0: bool = False

    @property
    def limit(self) -> int:
        return min(self.first or PAGE_ITEMS, self.page_items)

    @property
    def path(self) -> str:
        return re.sub(r"\{\w+\}", self.name, self.route)

    @property
    def parameters(self) -> dict[str, str | int]:
        paging = {"limit": self.limit, "cursor": self.cursor} if ROUTES[self.route].paged else {}
        given = {"at": self.at, **self.filters, **paging}
        return {name: value for name, value in given.items() if value is not None}


class Route(msgspec.Struct, frozen=True):
    # Of a mismatch in its answer.
    code: str
    # None where the answer holds a size or a checkpoint of the server's choosing: see `expectations`.
    query: Callable[[LedgerReader, Question], object] | None
    paged: bool = False
    takes_at: bool = True


def _run_page(reader: LedgerReader, asked: Question) -> object:
    page = search.cohort_list if asked.route == COHORTS else search.run_page
    return page(reader, msgspec.convert(asked.filters, search.RunFilter, strict=False), asked.limit, asked.cursor)


def _change_page(reader: LedgerReader, asked: Question) -> object:
    wanted, since = msgspec.convert(asked.filters, feed.ChangeFilter), int(asked.filters.get("since", 0))
    return feed.change_page(reader, wanted, since, asked.limit, asked.cursor)


def _list(code: str, page: Callable[..., object], *, takes_at: bool = True) -> Route:
    """For a query that takes the name in the path, if there is one, and the route's filters by their own names."""

    def query(reader: LedgerReader, asked: Question) -> object:
        return page(reader, *filter(None, [asked.name]), asked.limit, asked.cursor, **asked.filters)

    return Route(code, query, paged=True, takes_at=takes_at)


ROUTES: Final[dict[str, Route]] = {
    LEDGER: Route("LEDGER_DIFFERS", None, takes_at=False),
    SIZE: Route(
        "LEDGER_DIFFERS",
        lambda reader, asked: LogSize(reader.log.size_at(asked.filters["time"], reader.size)),
        takes_at=False,
    ),
    TOTALS: Route("TOTALS_DIFFER", lambda reader, asked: search.totals(reader)),
    EVENTS: _list("EVENT_DIFFERS", lookups.event_page),
    EVENT: Route("EVENT_DIFFERS", None, takes_at=False),
    LEVEL_CHANGES: Route(
        "LEVEL_DIFFERS",
        lambda reader, asked: Page(lookups.level_changes(reader, reader.event_index(asked.name))),
        takes_at=False,
    ),
    MANIFEST: Route("MANIFEST_DIFFERS", lambda reader, asked: lookups.manifest(reader, asked.name).document),
    MANIFEST_LOOKUPS: Route(
        "MANIFEST_DIFFERS", lambda reader, asked: Page(lookups.manifest_statuses(reader, asked.digests))
    ),
    RUNS: Route("RUN_DIFFERS", _run_page, paged=True),
    RUN: Route("RUN_DIFFERS", lambda reader, asked: runs.run_view(reader, asked.name)),
    HISTORY: _list("HISTORY_DIFFERS", histories.history_page),
    RUN_RERUNS: _list("RERUNS_DIFFER", histories.run_rerun_page),
    ATTESTATIONS: _list("HISTORY_DIFFERS", histories.attestation_page),
    DOSSIER: Route("DOSSIER_DIFFERS", None, takes_at=False),
    COHORT: _list("RANKING_DIFFERS", cohorts.cohort_page),
    RECORDS: _list("RANKING_DIFFERS", cohorts.record_page),
    KEYS: _list("KEY_DIFFERS", lookups.key_page),
    KEY: Route("KEY_DIFFERS", lambda reader, asked: lookups.key(reader, asked.name)),
    ACTS: _list("KEY_DIFFERS", lookups.act_page, takes_at=False),
    RERUNS: _list("RERUNS_DIFFER", histories.rerun_page),
    REPORTS: _list("REPORTS_DIFFER", histories.report_page),
    CHANGES: Route("CHANGES_DIFFER", _change_page, paged=True),
    COHORTS: Route("RANKING_DIFFERS", _run_page, paged=True),
    COHORT_HISTORY: _list("RANKING_DIFFERS", feed.ranking_history),
}
