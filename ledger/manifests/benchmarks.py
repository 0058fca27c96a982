"""How and where a kernel was timed, and the result: BenchmarkProtocol, ExecutionEnvironment, BenchmarkRun."""

from typing import Literal

from ledger.manifests import fields as f
from ledger.shapes import Strict

RunStatus = Literal[
    "passed",
    "incorrect_shape",
    "incorrect_dtype",
    "incorrect_numerical",
    "compile_error",
    "runtime_error",
    "timeout",
    "resource_exceeded",
    "invalid_reference",
    "policy_violation",
    "suspected_reward_hack",
    "incomplete_evidence",
    "revoked",
]


class Harness(Strict):
    name: f.Text200
    version: f.Text100 | None = None
    repository: f.HttpsUrl | None = None
    commit: f.Commit | None = None


class Method(Strict):
    timer: f.Token
    primary_statistic: f.Token
    synchronization: f.Token | None = None
    compile_included: bool | None = None
    setup_included: bool | None = None
    warmup_iterations: f.Natural | None = None
    warmup_duration: f.Duration | None = None
    measured_iterations: f.Count | None = None
    samples: f.Count | None = None
    input_regeneration: f.Token | None = None
    outlier_policy: f.Text500 | None = None


class ProtocolCorrectness(Strict):
    reference: f.Text500
    comparator: f.Token


class DevicePolicy(Strict):
    clocks_locked: bool | None = None
    power_limit_watts: f.Positive | None = None
    persistence_mode: bool | None = None


class Comparability(Strict):
    family: f.Token
    notes: f.Text1000 | None = None


class BenchmarkProtocol(Strict):
    harness: Harness
    measurement: Method
    correctness: ProtocolCorrectness | None = None
    device_policy: DevicePolicy | None = None
    comparability: Comparability | None = None


class Hardware(Strict):
    vendor: f.Token
    product: f.Text200
    architecture: f.Token
    form_factor: f.Text100 | None = None
    memory_bytes: f.Count | None = None
    count: f.Count | None = None
    interconnect: f.Text200 | None = None


class Framework(Strict):
    name: f.Token
    version: f.Text100


class Software(Strict):
    operating_system: f.Text200 | None = None
    kernel: f.Text200 | None = None
    driver: f.Text100 | None = None
    cuda_toolkit: f.Text100 | None = None
    compiler: f.Text200 | None = None
    framework: Framework | None = None
    libraries: dict[f.Token, f.Text100] | None = None


class DeviceSettings(DevicePolicy):
    ecc_enabled: bool | None = None
    environment_variables: dict[f.Text200, f.Text500] | None = None


class ExecutionEnvironment(Strict):
    hardware: Hardware
    software: Software
    settings: DeviceSettings | None = None
    image_digest: f.Digest | None = None


class RunCorrectness(Strict):
    comparator: f.Token
    maximum_absolute_error: f.NonNegative | None = None
    maximum_relative_error: f.NonNegative | None = None
    matched_ratio: f.Ratio | None = None


class Latency(Strict):
    median: f.Duration | None = None
    mean: f.Duration | None = None
    p05: f.Duration | None = None
    p95: f.Duration | None = None
    minimum: f.Duration | None = None
    maximum: f.Duration | None = None
    mad: f.Duration | None = None
    confidence95: tuple[f.Duration, f.Duration] | None = None

    def __post_init__(self) -> None:
        if self.median is None and self.mean is None:
            raise ValueError("needs `median` or `mean`")


class Timing(Strict):
    primary_statistic: f.Token
    latency_ns: Latency
    samples: f.Count | None = None
    raw_samples: f.Artifact | None = None


class SourceNative(Strict):
    source: f.Slug
    benchmark: f.Text200 | None = None
    external_id: f.Text500 | None = None
    metrics: dict[f.Token, int | float] | None = None


class HarnessRevision(Strict):
    repository: f.HttpsUrl
    commit: f.Commit


class RunEvidence(Strict):
    logs: f.Artifact | None = None
    raw_samples: f.Artifact | None = None
    harness: HarnessRevision | None = None


class BenchmarkRun(Strict):
    implementation_digest: f.Digest
    workload_digest: f.Digest
    protocol_digest: f.Digest
    environment_digest: f.Digest
    status: RunStatus
    observed_at: f.Timestamp
    correctness: RunCorrectness | None = None
    timing: Timing | None = None
    measurements: list[f.Measurement] | None = None
    source_native: SourceNative | None = None
    evidence: RunEvidence | None = None

    def __post_init__(self) -> None:
        if self.status == "passed" and self.timing is None and not self.measurements:
            raise ValueError("a passed run needs a primary measurement: `timing` or `measurements`")
