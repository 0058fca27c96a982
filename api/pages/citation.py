"""Credits the sources of results, and writes a run's citation as text and as BibTeX."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple

import msgspec

from api.pages import formats
from keys.encoding import to_base64
from projections.citations import Credit, bibtex_entry, credit_for
from projections.queries import lookups
from projections.queries.indexer import Card
from projections.queries.reader import LedgerReader
from projections.views import RunView


def credits_of(reader: LedgerReader, runs: Mapping[str, RunView | Card]) -> list[Credit]:
    """`runs` is keyed by digest. A run that was ingested without a source may name one in `sourceNative`."""
    slugs = {run.source.slug for run in runs.values() if run.source}
    if unsourced := [digest for digest, run in runs.items() if not run.source]:
        slugs.update(_native_sources(reader, unsourced))
    return [credit_for(slug) for slug in sorted(slugs)]


def _native_sources(reader: LedgerReader, runs: Sequence[str]) -> Iterator[str]:
    for event in lookups.events_at(reader, [status.index for status in lookups.manifest_statuses(reader, runs)]):
        spec = msgspec.json.decode(event.payload)["predicate"]["manifest"]["spec"] if event.payload else {}
        if native := spec.get("sourceNative"):
            yield native["source"]


def headline_figures(metrics: Mapping[str, Any]) -> list[str]:
    """A leaderboard's own main figures, in its own notation."""
    numbers = {name: value for name, value in metrics.items() if isinstance(value, int | float)}
    figures = []
    if "sol_score" in numbers:
        figures.append(f"SOL {numbers['sol_score']:.4f}")
    if (speedup := numbers.get("avg_speedup", numbers.get("speedup_factor"))) is not None:
        figures.append(f"{speedup:.2f}× reference")
    if "fast_1_count" in numbers and "fast_1_total" in numbers:
        figures.append(f"{numbers['fast_1_count']:g}/{numbers['fast_1_total']:g} cases faster")
    return figures


class Citation(NamedTuple):
    permalink: str
    text: str
    bibtex: str


def cite(run: RunView, credits: Sequence[Credit], *, origin: str, root: bytes, url: str, accessed: date) -> Citation:
    """The citation names the run's digest, and the size and root of the log at which it was read."""
    permalink = f"{url}/runs/{formats.bare(run.digest)}?at={run.at}"
    title = " ".join((run.identity.title or run.identity.name).split())
    sources = [credit.name for credit in credits]
    rank = f"rank {run.rank} of {run.cohort.size}" if run.rank and run.cohort else "not ranked"
    pinned = f"Run {run.digest}; {rank}; evidence {verdict_words(run)} at log size {run.at}, root {to_base64(root)}"
    publisher = f"KernelIndex Ledger ({origin})"
    entry = bibtex_entry(
        f"kiledger-{formats.bare(run.digest)[:12]}-{run.at}",
        authors=sources,
        title=title,
        year=run.identity.observed_at[:4],
        publisher=publisher,
        note=pinned,
        url=permalink,
        accessed=accessed.isoformat(),
    )
    text = ". ".join([*sources, title, publisher, pinned, f"{permalink} (accessed {accessed.isoformat()})"])
    return Citation(permalink, text, entry)


def verdict_words(run: RunView) -> str:
    """The evidence level, with failed and contested. If the run no longer stands, that is said first."""
    flags = {formats.failure(run.identity.status): run.has_failed, "contested": run.evidence.contested}
    fallen = {"retracted": run.standing.retracted, "superseded": run.standing.superseded_by}
    evidence = ", ".join([run.evidence.level, *filter(flags.get, flags)])
    return f"{', '.join(filter(fallen.get, fallen))} (was {evidence})" if any(fallen.values()) else evidence
