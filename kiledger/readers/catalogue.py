"""KernelIndex's catalogue export: JSON Lines of `{"table", "row"}`.

Rows state their own digests and comparison keys. Each is recomputed, and one that disagrees stops the read.
A row is called invalid if it is undamaged but the ledger cannot hold it. The caller may skip such rows.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, Final

import msgspec

from kiledger.readers.found import FoundManifest, InvalidRow, OnInvalid, read_bundle, require_digest, stop_at_invalid
from kiledger.readers.json_values import json_line, json_values
from ledger import limits
from ledger.errors import Invalid, LedgerError, Refusal
from ledger.events.predicates import Source
from ledger.files.source import InputFile
from ledger.manifests.benchmarks import BenchmarkRun
from ledger.manifests.comparison import cohort_terms, comparison_key, workload_terms
from ledger.manifests.manifest import RUN_KINDS, WORKLOAD_KINDS, Manifest, parse_manifest
from ledger.shapes import convert

CATALOGUE_SLUG: Final = "kernelindex"
_OWN_DIGEST: Final = {
    "operations": "semanticDigest",
    "workloads": "workloadDigest",
    "implementations": "implementationDigest",
    "benchmark_runs": "runDigest",
    "model_revisions": "modelDigest",
    "serving_stack_revisions": "stackDigest",
    "serving_configurations": "configurationDigest",
    "serving_workloads": "workloadDigest",
    "serving_runs": "runDigest",
}


class _RunRow(msgspec.Struct, rename="camel"):
    """The columns of a run's row that matter here."""

    id: str | None = None
    source_id: str | None = None
    published_at: str | None = None
    comparison_key: str | None = None
    supersedes_id: str | None = None
    retracted_at: str | None = None
    retraction_reason: Any = None
    reproduced_by_kernelindex: bool | None = None
    independent_replication_count: float | None = None


def is_catalogue(start: bytes) -> bool:
    first = re.search(rb'^[\[\s]{0,100}\{\s*"([^"\n]*)"\s*:', start, re.MULTILINE)
    return first is not None and first[1] in (b"table", b"row") and b"\napiVersion:" not in b"\n" + start


def read_catalogue(
    file: InputFile, advance: Callable[[int], None], on_invalid: OnInvalid = stop_at_invalid
) -> list[FoundManifest]:
    reader = _Reader(file, on_invalid)
    for number, record in records_in(file):
        reader.add(record, number)
        if number % 1000 == 0:
            advance(number)
    return reader.finish()


def records_in(file: InputFile) -> Iterator[tuple[int, Any]]:
    """As exported, it is read line by line. An excerpt that was indented, fenced or made an array is read whole."""
    if re.match(rb'\{[ \t]*"', file.start()):
        for number, line in file.lines(limits.CATALOGUE_BYTES):
            yield number, json_line(line, number)
    else:
        for number, value in json_values(file.text()):
            yield from ((number, record) for record in (value if isinstance(value, list) else [value]))


class _Reader:
    def __init__(self, file: InputFile, on_invalid: OnInvalid) -> None:
        self._name, self._snapshot, self._on_invalid = file.name, file.digest, on_invalid
        self._skipped_ids: set[str] = set()
        self._found: dict[str, FoundManifest] = {}
        self._sources: dict[str, dict[str, Any]] = {}
        self._runs: list[tuple[int, _RunRow, FoundManifest]] = []
        self._shared: dict[bytes, Manifest] = {}

    def add(self, record: Any, number: int) -> None:
        table, row = (record.get("table"), record.get("row")) if isinstance(record, dict) else (None, None)
        if not isinstance(table, str) or not isinstance(row, dict):
            raise Invalid("INVALID_FIELD", f"line {number}", 'must be {"table": name, "row": object}')
        try:
            self._add_row(table, row, number)
        except Refusal as error:
            self._skip(number, _name_of(table, row), row.get("id"), error)
        except LedgerError as error:
            raise error.within(f"line {number}") from None

    def _add_row(self, table: str, row: dict[str, Any], number: int) -> None:
        """Keeps nothing of a row until all of it has been checked."""
        if table == "sources":
            self._sources[str(row.get("id"))] = row
        if row.get("manifest") is None and table not in _OWN_DIGEST:
            return
        parts: list[Manifest] = []
        if table == "benchmark_runs":
            manifest, *parts = read_bundle(row.get("manifest"), "row.manifest", self._parse_shared)
            for column, part in zip(("protocolKey", "environmentKey"), parts, strict=True):
                require_digest(row.get(column, part.digest), part.digest, f"row.{column}")
        else:
            manifest = parse_manifest(row.get("manifest"), "row.manifest")
        if (column := _OWN_DIGEST.get(table, "")) in row:
            require_digest(row[column], manifest.digest, f"row.{column}")
        run = convert(row, _RunRow, "row") if manifest.kind in RUN_KINDS else None
        for part in parts:
            self._keep(part, None)
        found = self._keep(manifest, row.get("id"))
        if run:
            self._runs.append((number, run, found))

    def finish(self) -> list[FoundManifest]:
        """Resolve what rows say about each other, in whatever order the tables came."""
        manifests = [found.manifest for found in self._found.values()]
        workloads = {each.digest: workload_terms(each) for each in manifests if each.kind in WORKLOAD_KINDS}
        listed_ids = {row.id for _, row, _ in self._runs} | self._skipped_ids
        valid: list[tuple[_RunRow, FoundManifest]] = []
        for number, row, found in self._runs:
            spec = found.manifest.spec
            if isinstance(spec, BenchmarkRun) and row.comparison_key and spec.workload_digest in workloads:
                key = comparison_key(cohort_terms(spec), workloads[spec.workload_digest])
                require_digest(row.comparison_key, key, f"line {number}: row.comparisonKey")
            try:
                if row.supersedes_id and row.supersedes_id not in listed_ids:
                    raise Invalid("INVALID_FIELD", "row.supersedesId", "names no run in this file")
                found.source = self._source_of(row, found, "source")
                valid.append((row, found))
            except Refusal as error:
                self._skip(number, found.manifest.metadata.name, row.id, error)
        digests = {row.id: found.manifest.digest for row, found in valid}
        for row, found in valid:
            found.claimed_level = _claimed_level(row) or found.claimed_level
            if row.retracted_at:
                found.retraction = _retraction_reason(row)
            if row.supersedes_id:
                found.supersedes = digests.get(row.supersedes_id)  # None if that run was skipped
        kept = {found.manifest.digest for _, found in valid}
        left = [each for digest, each in self._found.items() if digest in kept or each.manifest.kind not in RUN_KINDS]
        if self._skipped_ids and not left:
            raise Invalid("NO_VALID_ROW", "", "has no manifest left once its invalid rows are skipped")
        return left

    def _skip(self, number: int, name: str, row_id: Any, error: Refusal) -> None:
        row = InvalidRow(self._name, number, name, error.code, error.where, error.why)
        self._on_invalid(row, error.within(f"line {number}"))
        self._skipped_ids.add(str(row_id))

    def _parse_shared(self, document: Any, where: str) -> Manifest:
        """Thousands of runs repeat a few protocols and environments."""
        spelling = msgspec.json.encode(document)
        if spelling not in self._shared:
            self._shared[spelling] = parse_manifest(document, where)
        return self._shared[spelling]

    def _keep(self, manifest: Manifest, row_id: Any) -> FoundManifest:
        if manifest.digest not in self._found:
            upstream_id = None if row_id is None else str(row_id)[:200]
            source = Source(slug=CATALOGUE_SLUG, snapshot_digest=self._snapshot, upstream_id=upstream_id)
            self._found[manifest.digest] = FoundManifest(manifest, self._name, source)
        return self._found[manifest.digest]

    def _source_of(self, row: _RunRow, found: FoundManifest, where: str) -> Source:
        native = found.manifest.document["spec"].get("sourceNative", {})
        listed = self._sources.get(str(row.source_id), {})
        policy = listed.get("policy")
        source = {
            "slug": listed.get("slug") or native.get("source", CATALOGUE_SLUG),
            "externalId": native.get("externalId"),
            "url": policy.get("url") if isinstance(policy, dict) else None,
            "snapshotDigest": self._snapshot,
            "upstreamId": row.id,
            "publishedAt": row.published_at,
        }
        return convert(source, Source, where)


def _name_of(table: str, row: dict[str, Any]) -> str:
    match row:
        case {"manifest": {"run": {"metadata": {"name": str(name)}}} | {"metadata": {"name": str(name)}}}:
            return name[:200]
    return str(row.get("id") or table)[:200]


def _claimed_level(row: _RunRow) -> str | None:
    """The level that KernelIndex shows for these columns, where it rests on reruns."""
    if (row.independent_replication_count or 0) >= 2:
        return "replicated"
    return "verified" if row.reproduced_by_kernelindex else None


def _retraction_reason(row: _RunRow) -> str:
    reason = row.retraction_reason
    stated = reason if isinstance(reason, str) or not reason else msgspec.json.encode(reason).decode()
    return str(stated or f"Retracted in the KernelIndex catalogue at {row.retracted_at}")[:2000]
