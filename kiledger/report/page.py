"""Writing an audit's report: one HTML file, with no script and nothing to fetch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Final

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined

from keys.encoding import to_base64
from keys.note import VerifierKey
from kiledger.arguments import names_digest
from kiledger.saving import require_replaceable, saving
from ledger.canonical import plain_number
from ledger.errors import Conflict, NotFound, Tampering
from ledger.events.predicates import ManifestCorrected, ManifestIngested
from ledger.manifests.manifest import RUN_KINDS
from ledger.times import format_time, now
from projections import views
from projections.doubts import describe_same_output
from projections.explaining import describe_act
from projections.replications import replications
from projections.rows import CharterRow, HistoryRow, KeyRow, RunRow
from projections.rules.ranking import all_ranks, result_of
from projections.verify.replay import Applied, LogReplay
from projections.verify.spilling import Spilling
from projections.verify.summary import AuditSummary

_TEMPLATES: Final = Environment(
    loader=PackageLoader("kiledger.report", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters.update(base64=to_base64, plain=plain_number, count="{:,}".format, same_output=describe_same_output)


class Step(msgspec.Struct, frozen=True):
    index: int
    recorded_at: str
    type: str
    signer: str


class KeyChange(msgspec.Struct, frozen=True):
    step: Step
    key: views.KeyView


class RunFindings(msgspec.Struct, frozen=True):
    run: RunRow
    evidence: views.Evidence
    standing: views.Standing
    rank: int | None
    cohort_size: int | None
    reruns: list[views.RerunView]
    history: list[tuple[Step, HistoryRow]]


class Findings(msgspec.Struct, frozen=True):
    titles: dict[str, str]
    contested: list[tuple[str, views.Evidence]]
    unanswered: list[views.RerunView]
    key_changes: list[KeyChange]
    # Each upgrade, new quorum and new log key, in words.
    charters: list[tuple[Step, str]]
    runs: list[RunFindings]


class _Title(msgspec.Struct, frozen=True):
    text: str


class Collector:
    """Gathers the report's details while the log is replayed."""

    def __init__(self, names: Sequence[str] = ()) -> None:
        """Each name is a run's digest, a prefix of that, or its source/externalId."""
        self._matches: Final[dict[str, list[str]]] = {name: [] for name in names}
        self._histories: dict[str, list[tuple[Step, HistoryRow]]] = {}
        self._titles = Spilling(_Title)  # any run may yet be rerun, and so be named in the report
        self._key_changes: list[KeyChange] = []
        self._charters: list[tuple[Step, str]] = []

    def observe(self, applied: Applied) -> None:
        checked, event = applied.checked, applied.checked.event
        if isinstance(event.predicate, ManifestIngested) and event.manifests[0].kind in RUN_KINDS:
            metadata, source = event.manifests[0].metadata, event.predicate.source
            self._titles[event.subject] = _Title(metadata.title or metadata.name)
            for name, matches in self._matches.items():
                if names_digest(name, event.subject) or (source and name == f"{source.slug}/{source.external_id}"):
                    matches.append(event.subject)
                    self._histories[event.subject] = []
        if isinstance(event.predicate, ManifestCorrected) and self._titles[event.subject]:
            self._titles[event.subject] = _Title(event.predicate.metadata.title or event.predicate.metadata.name)
        step = Step(checked.index, checked.recorded_at, event.type, event.signer)
        for row in applied.rows:
            if isinstance(row, HistoryRow) and row.run in self._histories:
                self._histories[row.run].append((step, row))
            elif isinstance(row, KeyRow) and row.role:
                self._key_changes.append(KeyChange(step, views.key_view(row)))
            elif isinstance(row, CharterRow):
                self._charters.append((step, describe_act(event) or ""))

    def findings(self, replay: LogReplay) -> Findings:
        state, moment = replay.state, datetime.fromisoformat(replay.recorded_at)
        named = [run for digest in dict.fromkeys(map(self._only, self._matches)) if (run := state.runs[digest])]
        # Only the named runs are shown with a rank, and all the others' rows may not fit in memory.
        cohorts = {run.cohort for run in named}
        ranks = all_ranks(result_of(state, run) for run in state.runs.in_order() if run.cohort in cohorts)

        def of_run(run: RunRow) -> RunFindings:
            digest, (_, latest, cohort) = run.digest, result_of(state, run)
            return RunFindings(
                run,
                views.evidence_view(run, latest, state.reruns[digest]),
                views.standing_view(latest),
                ranks.get(digest),
                cohort.size if cohort else None,
                replications(state, run, moment),
                self._histories.get(digest, []),
            )

        rerun = [of_run(run) for digest in state.reruns if (run := state.runs[digest])]
        unanswered = [view for each in rerun for view in each.reruns if view.state != "completed"]
        shown = [*state.reruns, *(run.digest for run in named)]
        return Findings(
            {digest: title.text for digest in shown if (title := self._titles[digest])},
            contested=[(each.run.digest, each.evidence) for each in rerun if each.evidence.contested],
            unanswered=sorted(unanswered, key=lambda view: view.index),
            key_changes=self._key_changes,
            charters=self._charters,
            runs=list(map(of_run, named)),
        )

    def _only(self, name: str) -> str:
        if not (matches := self._matches[name]):
            why = "is not a run in this log; give a digest, its prefix, or source/externalId"
            raise NotFound("UNKNOWN_RUN", name, why)
        if matches[1:]:
            raise Conflict("AMBIGUOUS_RUN", name, f"names {len(matches)} runs; give the digest of one")
        return matches[0]


class Report:
    def __init__(
        self, file: Path, log_key: VerifierKey, *, source: str, against: Sequence[str], runs: Sequence[str]
    ) -> None:
        require_replaceable(file)
        self._file, self._collector = file, Collector(runs)
        self._context: dict[str, object] = {"log_key": log_key, "source": source, "against": against}
        self.observe: Final = self._collector.observe

    def take(self, replay: LogReplay) -> None:
        self._context["findings"] = self._collector.findings(replay)

    def write(self, summary: AuditSummary, mismatches: Sequence[object] | None = None) -> None:
        """`mismatches` is None unless a server's answers were compared."""
        self._save(summary=summary, mismatches=mismatches, fault=None)

    @contextmanager
    def reporting_failure(self) -> Iterator[None]:
        """Write a report for a failed audit too, so that an earlier report of success does not stay in its place."""
        try:
            yield
        except Tampering as fault:
            self._save(fault=fault)
            raise

    def _save(self, **context: Any) -> None:
        page = _TEMPLATES.get_template("report.html").render(
            self._context | context, made_at=format_time(now()), version=version("kernelindex-ledger")
        )
        with saving(self._file) as sink:
            sink.write(page.encode(errors="replace"))
