"""Describes a workload's sizes in one line, for pages and tables. Cited folders are verified against these words."""

from collections.abc import Iterable, Mapping, Sequence

from ledger.manifests.manifest import Manifest
from ledger.manifests.operations import WorkloadCase, WorkloadSuite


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
