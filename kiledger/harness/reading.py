"""What every reader is given and what it answers."""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any, Final, Self, TypeVar

import msgspec

from ledger.errors import Invalid, Unreadable
from ledger.manifests.benchmarks import BenchmarkRun, ExecutionEnvironment, RunStatus, SourceNative
from ledger.manifests.manifest import Manifest

T = TypeVar("T")

INCOMPLETE: Final = "incomplete_evidence"
_LISTED: Final = 8


class Original(msgspec.Struct, frozen=True):
    """A reported run, with those of the manifests it names that are at hand."""

    run: Manifest
    protocol: Manifest | None
    environment: Manifest | None
    workload: Manifest | None
    implementation: Manifest | None

    @classmethod
    def among(cls, manifests: Mapping[str, Manifest], digest: str) -> Self:
        spec = manifests[digest].spec_as(BenchmarkRun, digest)
        named = (spec.protocol_digest, spec.environment_digest, spec.workload_digest, spec.implementation_digest)
        return cls(manifests[digest], *map(manifests.get, named))

    @property
    def spec(self) -> BenchmarkRun:
        return self.run.spec_as(BenchmarkRun)

    @property
    def native(self) -> SourceNative:
        """What the run says about its source, which may be nothing."""
        return self.spec.source_native or SourceNative(source="")

    @property
    def platform(self) -> ExecutionEnvironment | None:
        return self.environment.spec_as(ExecutionEnvironment) if self.environment else None


class Choice(msgspec.Struct, frozen=True):
    """The user's word on what the run and the file leave open. Each member is also a flag."""

    problem: str | None = None
    solution: str | None = None
    sample: int | None = None
    repeat: int | None = None


class Reading(msgspec.Struct, frozen=True):
    """What a harness file says about one run."""

    format: str
    entry: str
    status: RunStatus
    # Exact nanoseconds under `mean`, `median`, `geomean`, `minimum` and `maximum`. Empty unless it passed.
    statistics: dict[str, Fraction] = {}
    confidence95: tuple[int, int] | None = None
    count: int | None = None
    samples_ns: list[Fraction] = []
    hardware: list[str] = []
    libraries: dict[str, str] = {}
    # The harness's own figures under its own names, if the entry is a single case.
    metrics: dict[str, Any] = {}
    # Whether the file seems to time another build of the kernel than the run did.
    other_variant: bool = False
    # Why it did not pass.
    cause: str | None = None
    # What the reader could not check.
    caveats: list[str] = []

    @property
    def remarks(self) -> list[str]:
        return [self.cause, *self.caveats] if self.cause else self.caveats


def no_entry(why: str) -> Invalid:
    return Invalid("NO_ENTRY", "", why)


def ambiguous(what: str, candidates: Iterable[object], flag: str) -> Unreadable:
    return Unreadable("AMBIGUOUS_ENTRY", "", f"{what} ({listed(candidates)}); choose with {flag}")


def listed(candidates: Iterable[object]) -> str:
    names = [str(each)[:100] for each in candidates]
    return ", ".join(names[:_LISTED]) + (f" and {len(names) - _LISTED} more" if names[_LISTED:] else "")


def distinct(values: Iterable[T | None]) -> list[T]:
    return [value for value in dict.fromkeys(values) if value]
