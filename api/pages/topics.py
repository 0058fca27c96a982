"""Describes a run's problem, input shapes and harness, so that the rows of a list can be told apart."""

import re
from collections.abc import Collection
from typing import Final, NamedTuple

from api.pages import formats
from ledger.manifests.manifest import WORKLOAD_KINDS, Manifest
from projections.citations import shape_of
from projections.queries import lookups
from projections.queries.reader import LedgerReader
from projections.views import Identity, RunView

TITLE_SEPARATOR: Final = " · "
_SPELLINGS: Final = {"moe": "MoE", "gemm": "GEMM", "gqa": "GQA", "mla": "MLA", "rmsnorm": "RMSNorm", "rope": "RoPE"}


class Topic(NamedTuple):
    name: str
    # The search that finds all its results.
    query: dict[str, str]


def ingested_title(reader: LedgerReader, run: RunView) -> list[str]:
    """The parts of a title as its source wrote it. A corrected title is free text, whose parts mean nothing."""
    metadata = lookups.manifests_at(reader, run.index)[0].metadata
    return (metadata.title or metadata.name).split(TITLE_SEPARATOR)


def topic_of(reader: LedgerReader, run: RunView) -> Topic | None:
    if not (benchmark := run.identity.benchmark):
        return None
    if "/" in benchmark:  # a file of many problems; the title names this one
        problem = ingested_title(reader, run)[0]
        return Topic(problem, {"q": problem})
    if "_" not in benchmark:
        return Topic(benchmark, {"benchmark": benchmark})
    name = " ".join(_SPELLINGS.get(word, word) for word in re.sub(r"^[0-9]+_", "", benchmark).split("_"))
    return Topic(name[:1].upper() + name[1:], {"benchmark": benchmark})


def shapes_of(reader: LedgerReader, runs: Collection[Identity]) -> dict[str, str]:
    """Map each workload's digest to its shape. A workload that the ledger lacks is shown by its digest."""
    digests = {run.digests["workload"] for run in runs}
    held = (each for each in lookups.manifest_statuses(reader, list(digests)) if each.kind in WORKLOAD_KINDS)
    shapes = {each.digest: _shape(lookups.manifests_at(reader, each.index)[0]) for each in held}
    return {digest: shapes.get(digest) or f"workload {formats.bare(digest)[:8]}" for digest in digests}


def harnesses_of(reader: LedgerReader, runs: Collection[Identity]) -> dict[str, str]:
    """Map each protocol's digest to the name and version of its harness."""
    digests = {run.digests["protocol"] for run in runs}
    found = {digest: lookups.manifest(reader, digest).document["spec"]["harness"] for digest in digests}
    return {digest: f"{each['name']} {each.get('version', '')}".strip() for digest, each in found.items()}


def _shape(workload: Manifest) -> str:
    spec = workload.document["spec"]
    if "cases" in spec:
        return f"suite of {formats.count(len(spec['cases']), 'case')}"
    return shape_of(workload) or ""
