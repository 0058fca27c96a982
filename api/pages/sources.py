"""Credit for the sources of results, and their own figures in their own notation."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final, NamedTuple

import msgspec

from projections.queries import lookups
from projections.queries.indexer import Card
from projections.queries.reader import LedgerReader
from projections.views import RunView

CATALOGUE: Final = "kernelindex"
KERNELBENCH: Final = "kernelbench"
SOL_EXECBENCH: Final = "sol-execbench"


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
# The catalogue does not say which of these a manifest other than a run came from.
IN_CATALOGUE: Final = [credit for slug, credit in _KNOWN.items() if slug != CATALOGUE]


def credit_for(slug: str) -> Credit:
    return _KNOWN.get(slug) or Credit(slug)


def credits_of(reader: LedgerReader, runs: Mapping[str, RunView | Card]) -> list[Credit]:
    """The runs are by digest. One that was ingested without a source may still name its own."""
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
    """The figures that a leaderboard itself leads with."""
    numbers = {name: value for name, value in metrics.items() if isinstance(value, int | float)}
    figures = []
    if "sol_score" in numbers:
        figures.append(f"SOL {numbers['sol_score']:.4f}")
    if (speedup := numbers.get("avg_speedup", numbers.get("speedup_factor"))) is not None:
        figures.append(f"{speedup:.2f}× reference")
    if "fast_1_count" in numbers and "fast_1_total" in numbers:
        figures.append(f"{numbers['fast_1_count']:g}/{numbers['fast_1_total']:g} cases faster")
    return figures
