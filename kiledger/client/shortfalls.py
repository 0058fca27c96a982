"""Where a run's level in the ledger falls short of what it could have had, or of what its file claims."""

from collections.abc import Container, Iterable, Mapping

import msgspec

from kiledger.readers.found import FoundManifest
from ledger.manifests.benchmarks import BenchmarkRun
from projections.rules.evidence import LEVELS, starting_gaps


class EarlyRun(msgspec.Struct, frozen=True):
    """Ingested ahead of manifests that could have made it `reproducible`. A starting level never changes."""

    digest: str
    file: str
    # Digests under `workload` and `implementation`.
    lacks: dict[str, str]


class UnprovedLevel(msgspec.Struct, frozen=True):
    digest: str
    file: str
    claimed: str
    level: str


def companions(found: FoundManifest) -> dict[str, str]:
    """The manifests that a run's starting level depends on. Empty if it starts as `reported` even with them."""
    spec = found.manifest.spec
    if not isinstance(spec, BenchmarkRun) or starting_gaps(spec, has_workload=True, has_source=True):
        return {}
    return {"workload": spec.workload_digest, "implementation": spec.implementation_digest}


def early_runs(new: Iterable[FoundManifest], present: Container[str]) -> list[EarlyRun]:
    return [
        EarlyRun(each.manifest.digest, each.file, lacks)
        for each in new
        if (lacks := {kind: digest for kind, digest in companions(each).items() if digest not in present})
    ]


def unproved_levels(found: Iterable[FoundManifest], levels: Mapping[str, str]) -> list[UnprovedLevel]:
    """`levels` has the ledger's level for each run that claims one."""
    unproved = {}
    for each in found:
        digest, claimed = each.manifest.digest, each.claimed_level
        if claimed and LEVELS.index(levels[digest]) < LEVELS.index(claimed):
            unproved[digest] = UnprovedLevel(digest, each.file, claimed, levels[digest])
    return list(unproved.values())
