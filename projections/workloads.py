"""Describes a workload's sizes in one line, for pages and tables."""

from collections.abc import Iterable

from ledger.manifests.manifest import Manifest
from ledger.manifests.operations import WorkloadCase, WorkloadSuite


def describe_axes(axes: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{name}={value}" for name, value in sorted(axes))


def shape_of(workload: Manifest | None) -> str | None:
    """A case's axes, or failing those its tensors. A suite's cases are listed with ` | ` between them."""
    spec = workload.spec if workload else None
    if isinstance(spec, WorkloadSuite):
        return " | ".join(filter(None, (describe_axes(case.axes.items()) for case in spec.cases))) or None
    if not isinstance(spec, WorkloadCase):
        return None
    tensors = (f"{name} {tensor.shape}" for name, tensor in sorted(spec.tensors.items()))
    return describe_axes(spec.axes.items()) or ", ".join(tensors) or None
