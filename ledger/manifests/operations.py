"""What is computed, and on which inputs: OperationSpec, WorkloadCase and WorkloadSuite."""

from typing import Annotated, Literal

from msgspec import Meta

from ledger.manifests import fields as f
from ledger.shapes import Strict, pattern

Expression = Annotated[str, pattern(r"[a-z0-9_+\-*%/() ]+", "arithmetic over axis names", max_length=200)]
SpecialValuePolicy = Literal["reject", "exact_match", "ignore"]


class Axis(Strict):
    role: Literal["variable", "constant", "derived"]
    type: Literal["integer"]
    value: int | None = None
    minimum: int | None = None
    maximum: int | None = None
    expression: Expression | None = None

    def __post_init__(self) -> None:
        if self.role == "constant" and self.value is None:
            raise ValueError("a constant axis needs `value`")
        if self.role == "derived" and self.expression is None:
            raise ValueError("a derived axis needs `expression`")


class TensorType(Strict):
    shape: Annotated[list[f.Natural | f.Token], Meta(min_length=1)]
    dtype: f.Token
    layout: Literal["row_major", "col_major", "contiguous", "strided"] | None = None


class ScalarType(Strict):
    dtype: f.Token


class Argument(Strict):
    name: f.Token
    tensor: TensorType | None = None
    scalar: ScalarType | None = None

    def __post_init__(self) -> None:
        if (self.tensor is None) == (self.scalar is None):
            raise ValueError("an argument is exactly one of `tensor` or `scalar`")


class Semantics(Strict):
    mutation: Literal["none", "in_place", "destination"]
    determinism: Literal["deterministic", "nondeterministic", "unspecified"]
    expression: f.Text2000 | None = None


class Reference(Strict):
    language: f.Token
    artifact: f.Artifact | None = None


class OperationSpec(Strict):
    family: f.Slug
    axes: dict[f.Token, Axis]
    inputs: Annotated[list[Argument], Meta(min_length=1)]
    outputs: Annotated[list[Argument], Meta(min_length=1)]
    semantics: Semantics
    reference: Reference | None = None


class TensorData(Strict):
    generator: f.Token
    seed: f.Natural | None = None
    parameters: dict[f.Token, float] | None = None
    artifact: f.Artifact | None = None


class Tensor(Strict):
    shape: Annotated[list[f.Natural], Meta(min_length=1)]
    dtype: f.Token
    strides: list[int] | None = None
    alignment_bytes: f.Count | None = None
    data: TensorData | None = None


class Scalar(Strict):
    dtype: f.Token
    value: float


class CaseCorrectness(Strict):
    comparator: f.Token
    max_absolute_error: f.NonNegative | None = None
    max_relative_error: f.NonNegative | None = None
    required_matched_ratio: f.Ratio | None = None
    nan_policy: SpecialValuePolicy | None = None
    infinity_policy: SpecialValuePolicy | None = None


class WorkloadCase(Strict):
    operation_spec_digest: f.Digest
    axes: dict[f.Token, int]
    tensors: dict[f.Token, Tensor]
    correctness: CaseCorrectness
    scalars: dict[f.Token, Scalar] | None = None


class SuiteCase(Strict):
    external_id: f.Text200
    axes: dict[f.Token, int]


class SuiteCorrectness(Strict):
    comparator: f.Token
    description: f.Text500 | None = None


class Aggregation(Strict):
    metric: f.Token
    statistic: f.Token


class WorkloadSuite(Strict):
    operation_spec_digest: f.Digest
    cases: Annotated[list[SuiteCase], Meta(min_length=1)]
    correctness: SuiteCorrectness
    aggregation: Aggregation
