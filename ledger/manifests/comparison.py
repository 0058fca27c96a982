"""What a run measured, and which other runs it may be compared with."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Final, cast

import msgspec

from ledger.canonical import digest_of
from ledger.manifests.benchmarks import BenchmarkRun, ExecutionEnvironment
from ledger.manifests.manifest import Manifest
from ledger.manifests.serving import ServingRun

NO_METRIC = "none"
# A run's labels may be about anything. These are the ones in which a harness reports software versions.
_LABELLED: Final = ("torch", "triton", "cuda", "rocm", "hip", "cutlass", "flashinfer", "python")


class Primary(msgspec.Struct, frozen=True):
    metric: str
    statistic: str
    unit: str
    value: int | float


class CohortTerms(msgspec.Struct, frozen=True):
    """Runs are comparable when they agree on these three digests and the metric key."""

    workload: str
    protocol: str
    environment: str
    metric: str


def primary_measurement(run: BenchmarkRun | ServingRun) -> Primary | None:
    if isinstance(run, BenchmarkRun) and run.timing:
        statistic, latency = run.timing.primary_statistic, run.timing.latency_ns
        wanted, other = (latency.mean, latency.median) if statistic == "mean" else (latency.median, latency.mean)
        return Primary("latency", statistic, "ns", cast(int, other if wanted is None else wanted))
    if run.measurements:
        first = run.measurements[0]
        return Primary(first.metric, first.statistic, first.unit, first.value)
    return None


def metric_key(primary: Primary | None) -> str:
    return f"{primary.metric}:{primary.statistic}:{primary.unit}" if primary else NO_METRIC


def cohort_terms(run: BenchmarkRun) -> CohortTerms:
    metric = metric_key(primary_measurement(run))
    return CohortTerms(run.workload_digest, run.protocol_digest, run.environment_digest, metric)


@lru_cache(maxsize=1024)
def cohort_id(terms: CohortTerms) -> str:
    return digest_of(msgspec.structs.asdict(terms))


def workload_terms(workload: Manifest) -> dict[str, str]:
    """What a workload adds to the comparison key."""
    spec = workload.document["spec"]
    return {"operation": spec["operationSpecDigest"], "correctness": digest_of({"correctness": spec["correctness"]})}


def comparison_key(terms: CohortTerms, from_workload: dict[str, str]) -> str:
    """KernelIndex's own name for the cohort."""
    return digest_of({"v": 1, **msgspec.structs.asdict(terms), **from_workload})


def software_labels(libraries: Mapping[str, str]) -> dict[str, str]:
    return {name.lower(): version[:200] for name, version in libraries.items() if name.lower() in _LABELLED}


def software_of(run: Manifest, environment: Manifest) -> dict[str, str]:
    """Software versions by name, for display only. The run's labels override what its environment states."""
    software = environment.spec_as(ExecutionEnvironment).software
    stated = {
        "operating_system": software.operating_system,
        "kernel": software.kernel,
        "driver": software.driver,
        "cuda": software.cuda_toolkit,
        "compiler": software.compiler,
        **(software.libraries or {}),
    }
    if framework := software.framework:
        stated[framework.name] = framework.version
    stated = {"torch" if name == "pytorch" else name: version for name, version in stated.items()}
    versions = stated | software_labels(run.metadata.labels or {})
    return {name: version for name, version in sorted(versions.items()) if version}
