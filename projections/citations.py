"""What a citation says of a run: whom to credit, the workload's shape, and the BibTeX entry. Pages and tables agree.

Cited folders are verified against these exact words. They stop verifying if the words change, or a slug gains a name.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Final, NamedTuple

from ledger.manifests.manifest import Manifest
from ledger.manifests.operations import WorkloadCase, WorkloadSuite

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


def describe_axes(axes: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{name}={value}" for name, value in sorted(axes))


def shape_of(workload: Manifest | None) -> str | None:
    """A case's axes, or failing those its tensors. For a suite, the number of cases and each axis's range."""
    spec = workload.spec if workload else None
    if isinstance(spec, WorkloadSuite):
        return _ranges([case.axes for case in spec.cases])
    if not isinstance(spec, WorkloadCase):
        return None
    tensors = (f"{name} {tensor.shape}" for name, tensor in sorted(spec.tensors.items()))
    return describe_axes(spec.axes.items()) or ", ".join(tensors) or None


def _ranges(cases: Sequence[Mapping[str, int]]) -> str:
    spans = []
    for name in sorted({name for axes in cases for name in axes}):
        low, high = (bound(axes[name] for axes in cases if name in axes) for bound in (min, max))
        spans.append(f"{name}={low}" if low == high else f"{name}={low}..{high}")
    return ", ".join([f"{len(cases)} case{'s' * (len(cases) != 1)}", *spans])


# White space, control characters, and those that reorder their neighbours.
_BLANK: Final = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufeff]+")
# BibTeX counts braces even after a backslash, so they become commands too.
_LATEX: Final = str.maketrans(
    {special: "\\" + special for special in "#$%&_"}
    | {"\\": r"\textbackslash{}", "{": r"\textbraceleft{}", "}": r"\textbraceright{}", "@": "{@}"}
    | {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}", '"': r"\textquotedbl{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}"}
    | {"·": r"\textperiodcentered{}", "µ": r"\textmu{}", "™": r"\texttrademark{}"}
)


def bibtex_entry(
    key: str,
    *,
    authors: Sequence[str],
    title: str,
    year: str,
    publisher: str,
    note: str,
    url: str | None,
    accessed: str | None = None,
) -> str:
    """An entry in which a stranger's text stays text. `url` is not escaped.

    The inner braces keep a style from splitting a name or changing a title's case.
    """
    fields = {
        "author": " and ".join(f"{{{latex(name)}}}" for name in authors),
        "title": f"{{{latex(title)}}}",
        "year": year,
        "howpublished": latex(publisher),
        "note": latex(note),
        "url": url,
        "urldate": accessed,
    }
    lines = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items() if value)
    return f"@misc{{{key},\n{lines}}}"


def latex(text: str) -> str:
    return one_line(text).translate(_LATEX)


def one_line(text: str) -> str:
    return _BLANK.sub(" ", text).strip()
