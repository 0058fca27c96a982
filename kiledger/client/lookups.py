"""Reads whose answers are the server's word."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Final

from kiledger.client.pinned import PinnedClient
from ledger.errors import Unreadable
from ledger.limits import PAGE_ITEMS
from ledger.times import now
from projections import views
from projections.changes import Change, ChangePage, RankingChange
from projections.wire import LogSize

_RUN_FILTERS: Final = (
    "q",
    "source",
    "externalId",
    "level",
    "hardware",
    "cohort",
    "rank",
    "contested",
    "status",
    "implementation",
    "benchmark",
    "sort",
    "at",
    "limit",
)


class Lookups(PinnedClient):
    def held(self, digests: Sequence[str], *, documents: bool = False) -> dict[str, views.ManifestStatus]:
        """Those of the manifests that the ledger has."""
        parts = (digests[start : start + PAGE_ITEMS] for start in range(0, len(digests), PAGE_ITEMS))
        more = {"documents": True} if documents else {}
        pages = (
            self._checked.post("/v1/manifest-lookups", {"digests": part} | more, views.Page[views.ManifestStatus])
            for part in parts
        )
        return {status.digest: status for page in pages for status in page.items}

    def ledger(self) -> views.LedgerView:
        return self._checked.get("/v1/ledger", views.LedgerView)

    def time(self) -> datetime:
        """When an event would now be recorded. The log's time never goes back, and so can be ahead of the clock."""
        return max(now(), datetime.fromisoformat(self.ledger().recorded_at))

    def size_at(self, time: str) -> int:
        return self._checked.get("/v1/ledger/size", LogSize, time=time).size

    def run(self, digest: str, at: int | None = None) -> views.RunView:
        return self._checked.get(f"/v1/runs/{digest}", views.RunView, at=at)

    def runs(self, **filters: str | int | None) -> Iterator[views.RunView]:
        """Takes the filters of `GET /v1/runs`. `externalId` may be spelt `external_id`."""
        return self._checked.items("/v1/runs", views.RunView, cursor=None, **_known(filters))

    def cohorts(self, **filters: str | int | None) -> Iterator[views.LedCohort]:
        """Those that hold a run which `runs` would give."""
        return self._checked.items("/v1/cohorts", views.LedCohort, cursor=None, **_known(filters))

    def history(self, digest: str, at: int | None = None) -> Iterator[views.HistoryItem]:
        return self._checked.items(f"/v1/runs/{digest}/history", views.HistoryItem, at=at)

    def run_reruns(self, digest: str, at: int | None = None) -> Iterator[views.RerunView]:
        return self._checked.items(f"/v1/runs/{digest}/reruns", views.RerunView, at=at)

    def attestations(
        self, digest: str, at: int | None = None, *, signer: str | None = None
    ) -> Iterator[views.AttestationView]:
        return self._checked.items(f"/v1/runs/{digest}/attestations", views.AttestationView, at=at, signer=signer)

    def cohort(
        self, name: str, at: int | None = None, *, limit: int = PAGE_ITEMS, cursor: str | None = None
    ) -> views.CohortPage:
        return self._checked.get(f"/v1/cohorts/{name}", views.CohortPage, at=at, limit=limit, cursor=cursor)

    def records(self, cohort: str, at: int | None = None) -> Iterator[views.RecordRun]:
        return self._checked.items(f"/v1/cohorts/{cohort}/records", views.RecordRun, at=at)

    def cohort_history(self, cohort: str, since: int = 0, at: int | None = None) -> Iterator[RankingChange]:
        return self._checked.items(f"/v1/cohorts/{cohort}/history", RankingChange, since=since, at=at)

    def changes(
        self,
        since: int = 0,
        *,
        run: str | None = None,
        cohort: str | None = None,
        type: str | None = None,
        at: int | None = None,
    ) -> ChangePage:
        """All changes from a log size on, as one page. Its `size` is the `since` to ask with next time."""
        size = self.ledger().size if at is None else at
        items = self._checked.items("/v1/changes", Change, since=since, run=run, cohort=cohort, type=type, at=size)
        return ChangePage(list(items), None, size)

    def events(
        self, *, type: str | None = None, signer: str | None = None, subject: str | None = None, at: int | None = None
    ) -> Iterator[views.EventView]:
        """Not checked: `event` proves one."""
        found = self._checked.items("/v1/events", views.EventView, type=type, signer=signer, subject=subject, at=at)
        # A server of release 1.0 ignores the filters, and a caller may be about to erase all that it gets.
        wanted = {"type": type, "signer": signer, "subject": subject}
        return (each for each in found if all(_fits(getattr(each, name), value) for name, value in wanted.items()))

    def banned_keys(self) -> Iterator[views.KeyView]:
        return (each for each in self._checked.items("/v1/keys", views.KeyView, banned=True) if each.banned)

    def granted_keys(self) -> Iterator[views.KeyView]:
        return self._checked.items("/v1/keys", views.KeyView)

    def key(self, name: str) -> views.KeyView:
        return self._checked.get(f"/v1/keys/{name}", views.KeyView)

    def acts(self, key_id: str, since: int = 0) -> Iterator[views.EventView]:
        return self._checked.items(f"/v1/keys/{key_id}/acts", views.EventView, cursor=str(since))

    def level_changes(self, event: str) -> Iterator[views.LevelChange]:
        return self._checked.items(f"/v1/events/{event}/level-changes", views.LevelChange)

    def reruns(self, *, runner: str | None = None, state: str | None = None) -> Iterator[views.RerunView]:
        return self._checked.items("/v1/reruns", views.RerunView, runner=runner, state=state)

    def reports(self, *, run: str | None = None, state: str | None = None) -> Iterator[views.ReportView]:
        return self._checked.items("/v1/reports", views.ReportView, run=run, state=state)

    def seals(self, *, latest: bool = False) -> Iterator[views.SealView]:
        """Newest first. `latest` asks only for the newest, and each auditor's newest."""
        return self._checked.items("/v1/seals", views.SealView, latest=latest or None)


def _known(filters: dict[str, str | int | None]) -> dict[str, str | int | None]:
    if "external_id" in filters:
        filters["externalId"] = filters.pop("external_id")
    if unknown := filters.keys() - _RUN_FILTERS:  # the server would ignore it, and list every run
        raise Unreadable("UNKNOWN_FILTER", min(unknown), f"is not one of {', '.join(_RUN_FILTERS)}")
    return filters


def _fits(found: str, start: str | None) -> bool:
    return found.removeprefix("sha256:").startswith((start or "").lower().removeprefix("sha256:"))
