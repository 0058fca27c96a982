"""Recomputing a signed result from the raw output that the ledger holds for it."""

from functools import cache

from msgspec.structs import replace

from kiledger.artifacts import transfer
from kiledger.client.client import LedgerClient
from kiledger.harness.formats import read_result
from kiledger.harness.reading import Choice, Original
from kiledger.harness.record import parse_record, values_ns
from kiledger.harness.sources import Figure, Recheck, recheck
from ledger.errors import LedgerError, NotFound
from ledger.files.source import InputFile
from ledger.manifests.benchmarks import BenchmarkRun, RunEvidence
from projections.views import RerunView


def recheck_published(
    client: LedgerClient, rerun: RerunView, signed: BenchmarkRun, original: Original, choice: Choice
) -> Recheck:
    """Each file is checked against its digest, and the signed result names the record that names the rest."""

    @cache
    def fetched(digest: str) -> bytes:
        return b"".join(transfer.fetch(client, digest))

    def output(digest: str) -> InputFile:
        return InputFile(f"artifact {digest}", content=fetched(digest))

    def value_in(file: InputFile) -> int | None:
        text = file.text()
        try:
            return next(iter(values_ns([read_result(text, file.name, original, choice)], original)), None)
        except LedgerError:
            return None

    evidence = signed.evidence or RunEvidence()
    if evidence.logs is None:
        raise NotFound("NO_RAW_OUTPUT", f"request {rerun.request}", "has a result that names no raw output")
    if not rerun.repeats:
        return recheck(signed, output(evidence.logs.digest), original, choice)
    record = parse_record(fetched(evidence.logs.digest), f"artifact {evidence.logs.digest}")
    choice, outputs = record.choice or choice, [each.output for each in record.repeats]
    figures = [Figure("request", rerun.request, record.request, rerun.request == record.request)]
    if rerun.repeats_ns:
        figures.append(Figure("repeats", len(rerun.repeats_ns), len(outputs), len(rerun.repeats_ns) == len(outputs)))
    for number, (stated, digest) in enumerate(zip(rerun.repeats_ns or (), outputs, strict=False), 1):
        found = value_in(output(digest))
        figures.append(Figure(f"repeat {number} (ns)", stated, found, stated == found))
    deciding = evidence.raw_samples.digest if evidence.raw_samples else None
    if deciding is None or deciding not in outputs:
        return Recheck([*figures, Figure("deciding output", deciding, None, False)], [])
    last = recheck(signed, output(deciding), original, choice)
    return replace(last, figures=[*figures, *last.figures])
