"""Recomputing a signed result from the raw output that the ledger holds for it."""

from functools import cache

from msgspec.structs import replace

from kiledger.artifacts import transfer
from kiledger.client.client import LedgerClient
from kiledger.harness.formats import read_result
from kiledger.harness.reading import Choice, Original
from kiledger.harness.record import parse_record, values_ns
from kiledger.harness.sources import Figure, Recheck, recheck
from kiledger.runner.job import ProvedRun
from ledger.errors import LedgerError, NotFound, Tampering, Unavailable, at_event
from ledger.events.predicates import RerunCompleted, RerunRequested
from ledger.files.source import InputFile
from ledger.manifests.benchmarks import BenchmarkRun, RunEvidence
from ledger.manifests.manifest import Manifest, named_digests
from projections.views import RerunView


def signed_result(client: LedgerClient, run: str, request: str) -> tuple[Original, RerunView, Manifest]:
    """The run, the rerun, and the manifest that its runner signed, each proved against the log."""
    try:
        proved = ProvedRun(client, run)
    except Unavailable as lack:
        if lack.code != "READ_ONLY":
            raise
    else:
        return proved.original, *proved.result(request)
    # A mirror cannot sign a dossier. The result's receipt and the manifests' digests prove all that is recomputed.
    rerun = next((each for each in client.run_reruns(run) if each.request == request), None)
    if rerun is None or rerun.result_index is None:
        raise NotFound("NO_RESULT", f"request {request}", "has no result yet")
    event, _ = client.event(rerun.result_index)
    said, asked = event.predicate, client.event(request)[0].predicate
    if not (isinstance(said, RerunCompleted) and isinstance(asked, RerunRequested)) or (
        event.subject,
        said.request,
    ) != (run, request):
        raise Tampering("RERUNS_DIFFER", at_event(rerun.result_index), f"is not the result of the request {request}")
    (ingested,) = client.as_ingested([client.manifest(run)])
    original = Original.among({run: ingested} | client.manifests(named_digests(ingested)), run)
    repeats_ns = tuple(said.repeats_ns) if said.repeats_ns else None
    return original, replace(rerun, repeats=asked.repeats, repeats_ns=repeats_ns), event.manifests[0]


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
