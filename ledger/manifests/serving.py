"""Model serving: ModelRevision, ServingStackRevision, ServingConfiguration, ServingWorkload, ServingRun."""

from typing import Annotated, Literal

from msgspec import Meta

from ledger.manifests import fields as f
from ledger.shapes import Strict


class ModelRepository(Strict):
    host: Literal["huggingface", "github", "other"]
    id: f.Text200
    revision: f.Text100 | None = None


class Tokenizer(Strict):
    name: f.Text200 | None = None
    revision: f.Text100 | None = None
    digest: f.Digest | None = None


class ModelRevision(Strict):
    model: f.Text200
    repository: ModelRepository | None = None
    tokenizer: Tokenizer | None = None
    architecture: f.Text100 | None = None
    parameter_count: f.Count | None = None
    context_length: f.Count | None = None
    modality: f.Token | None = None
    license: f.Text200 | None = None


class StackProject(Strict):
    name: f.Text200
    repository: f.HttpsUrl | None = None


class StackRevision(Strict):
    version: Annotated[str, Meta(max_length=120)] | None = None
    commit: f.Commit | None = None
    container_digest: f.Digest | None = None


class ServingStackRevision(Strict):
    project: StackProject
    revision: StackRevision
    backends: Annotated[list[f.Token], Meta(max_length=8)] | None = None
    api_protocol: f.Token | None = None
    license: f.Text200 | None = None


class Parallelism(Strict):
    tensor: f.Count | None = None
    pipeline: f.Count | None = None
    data: f.Count | None = None
    expert: f.Count | None = None
    context: f.Count | None = None


class KvCache(Strict):
    dtype: f.Token | None = None
    capacity_tokens: f.Count | None = None


class ServingLimits(Strict):
    max_sequence_length: f.Count | None = None
    max_batch_size: f.Count | None = None
    max_num_tokens: f.Count | None = None


class Speculation(Strict):
    method: f.Token
    draft_model: f.Text200 | None = None


class ServingConfiguration(Strict):
    stack_digest: f.Digest
    dtype: f.Token | None = None
    quantization: f.Token | None = None
    parallelism: Parallelism | None = None
    attention_backend: f.Token | None = None
    kv_cache: KvCache | None = None
    limits: ServingLimits | None = None
    speculative: Speculation | None = None
    options: dict[f.Token, f.Text500] | None = None


class Dataset(Strict):
    name: f.Text200
    digest: f.Digest | None = None


class TokenLengths(Strict):
    distribution: f.Token
    mean: f.Positive | None = None
    maximum: f.Count | None = None
    artifact_digest: f.Digest | None = None


class Tokens(Strict):
    prompt: TokenLengths | None = None
    output: TokenLengths | None = None


class Objective(Strict):
    metric: f.Token
    statistic: f.Token
    operator: Literal["<=", "<"]
    value: f.Positive
    unit: f.Token


class Sampling(Strict):
    temperature: float | None = None
    seeded: bool | None = None


class ServingWorkload(Strict):
    streaming: bool
    load_generation: Literal["open_loop", "closed_loop", "offline"]
    dataset: Dataset | None = None
    tokens: Tokens | None = None
    arrival: f.Token | None = None
    request_rate_per_second: f.Positive | None = None
    slo: Annotated[list[Objective], Meta(max_length=8)] | None = None
    sampling: Sampling | None = None
    duration_seconds: f.Count | None = None
    request_count: f.Count | None = None


class Topology(Strict):
    accelerator_model: f.Text200
    accelerators_per_node: f.Count
    node_count: f.Count
    accelerator_vendor: f.Token | None = None
    interconnect: f.Text200 | None = None


class ServingHarness(Strict):
    name: f.Token
    version: f.Text100


class ServingSourceNative(Strict):
    source: f.Slug
    benchmark: f.Text200
    scenario: f.Token
    division: f.Token
    category: f.Token
    external_id: f.Text500
    metrics: dict[f.Token, int | float | f.Text500] | None = None


class ServingRun(Strict):
    model_digest: f.Digest
    configuration_digest: f.Digest
    workload_digest: f.Digest
    topology: Topology
    harness: ServingHarness
    quality_policy: f.Token
    status: Literal["valid", "invalid", "incomplete_evidence"]
    measurements: Annotated[list[f.Measurement], Meta(min_length=1, max_length=64)]
    observed_at: f.Timestamp
    placement: f.Token | None = None
    source_native: ServingSourceNative | None = None
    caveats: Annotated[list[f.Text500], Meta(max_length=16)] | None = None
