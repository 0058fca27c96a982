"""Credits the sources of results, and writes a run's citation as text and as BibTeX."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import Any, Final, NamedTuple

import msgspec

from api.pages import formats
from keys.encoding import to_base64
from projections.queries import lookups
from projections.queries.indexer import Card
from projections.queries.reader import LedgerReader
from projections.views import RunView

CATALOGUE: Final = "kernelindex"
KERNELBENCH: Final = "kernelbench"
SOL_EXECBENCH: Final = "sol-execbench"
# BibTeX counts braces even after a backslash, so they become commands too.
_LATEX: Final = str.maketrans(
    {special: "\\" + special for special in "#$%&_"}
    | {"\\": r"\textbackslash{}", "{": r"\textbraceleft{}", "}": r"\textbraceright{}", "@": "{@}"}
    | {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}", '"': r"\textquotedbl{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}"}
    | {"·": r"\textperiodcentered{}", "µ": r"\textmu{}", "™": r"\texttrademark{}"}
)


class Credit(NamedTuple):
    name: str
    url: str | None = None
    terms: str | None = None


_KNOWN: Final = {
    SOL_EXECBENCH: Credit("NVIDIA SOL-ExecBench", "https://research.nvidia.com/benchmarks/sol-execbench"),
    KERNELBENCH: Credit("KernelBench", "https://github.com/ScalingIntelligence/KernelBench", "MIT"),
    "gpumode-kernelbot": Credit(
        "GPU Mode and the KernelBot dataset",
        "https://huggingface.co/datasets/GPUMODE/kernelbot-data",
        "June 9 Researcher Reciprocity License v1.0",
    ),
    "flashinfer-bench": Credit(
        "FlashInfer-Bench", "https://huggingface.co/datasets/flashinfer-ai/flashinfer-trace", "Apache-2.0"
    ),
    "mlperf-inference": Credit(
        "MLPerf™ Inference by MLCommons",
        "https://mlcommons.org/benchmarks/inference-datacenter/",
        "Apache-2.0; MLPerf™ is a trademark of MLCommons",
    ),
    CATALOGUE: Credit("KernelIndex", "https://kernelindex.com"),
}
# The catalogue names a source only for runs, so the page of any other manifest credits all of these.
IN_CATALOGUE: Final = [credit for slug, credit in _KNOWN.items() if slug != CATALOGUE]


def credit_for(slug: str) -> Credit:
    return _KNOWN.get(slug) or Credit(slug)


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
    fields = {
        "author": " and ".join(f"{{{latex(name)}}}" for name in sources),
        "title": f"{{{latex(title)}}}",
        "year": run.identity.observed_at[:4],
        "howpublished": latex(publisher),
        "note": latex(pinned),
        "url": permalink,
        "urldate": accessed.isoformat(),
    }
    entry = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items() if value)
    text = ". ".join([*sources, title, publisher, pinned, f"{permalink} (accessed {accessed.isoformat()})"])
    return Citation(permalink, text, f"@misc{{kiledger-{formats.bare(run.digest)[:12]}-{run.at},\n{entry}}}")


def verdict_words(run: RunView) -> str:
    """The evidence level, with failed and contested. If the run no longer stands, that is said first."""
    flags = {formats.failure(run.identity.status): run.has_failed, "contested": run.evidence.contested}
    fallen = {"retracted": run.standing.retracted, "superseded": run.standing.superseded_by}
    evidence = ", ".join([run.evidence.level, *filter(flags.get, flags)])
    return f"{', '.join(filter(fallen.get, fallen))} (was {evidence})" if any(fallen.values()) else evidence


def latex(text: str) -> str:
    return text.translate(_LATEX)
