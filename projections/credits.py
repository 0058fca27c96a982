"""Whom to credit for a run: the source of the result, and the kernel's authors.

Cited folders hold the sources' names, and stop verifying if one changes or a slug gains a name.
"""

from typing import Final, NamedTuple

from ledger.manifests.manifest import Manifest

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
# The catalogue names a source only for runs, so the page of any other manifest credits all of these.
IN_CATALOGUE: Final = [credit for slug, credit in _KNOWN.items() if slug != CATALOGUE]


def credit_for(slug: str) -> Credit:
    return _KNOWN.get(slug) or Credit(slug)


def authors_of(implementation: Manifest | None) -> list[str]:
    authors = implementation.metadata.authors if implementation else None
    return [name for each in authors or () if (name := (each.name or "").strip() or (each.github or "").strip())]
