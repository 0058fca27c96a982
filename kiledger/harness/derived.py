"""A run measured under another protocol. That is another experiment, so it is a new run and confirms nothing."""

from datetime import datetime
from typing import Any

from msgspec.structs import replace

from kiledger.harness.hardware import policy_breaches
from kiledger.harness.reading import INCOMPLETE, Original, Reading, listed, problem_as_labels, whole_ns
from kiledger.harness.results import statistic_named, timing_of
from kiledger.harness.samples import statistic_of, with_statistic
from ledger.errors import Invalid
from ledger.manifests.benchmarks import BenchmarkProtocol, ExecutionEnvironment
from ledger.manifests.comparison import software_labels
from ledger.manifests.manifest import API_VERSION, Manifest, parse_manifest
from ledger.times import format_time


def under_protocol(original: Original, protocol: Manifest) -> Original:
    """The run as readers should see it. Which cases make a suite's score depends on the statistic."""
    name = protocol.spec_as(BenchmarkProtocol).measurement.primary_statistic
    scores = [replace(each, statistic=name) for each in original.spec.measurements or ()]
    spec = replace(original.spec, measurements=scores or None)
    return replace(original, run=replace(original.run, spec=spec), protocol=protocol)


def derived_run(
    reading: Reading,
    original: Original,
    *,
    protocol: Manifest,
    environment: Manifest,
    file_digest: str,
    evidence_url: str | None,
    moment: datetime,
) -> Manifest:
    """It claims raw evidence only with `evidence_url`, where the harness's file is published."""
    if reading.status == INCOMPLETE:
        raise Invalid("NOT_MEASURED", "", f"holds no measurement to make a run of: {reading.cause}")
    spec, named, rules = original.spec, original.run.metadata, protocol.spec_as(BenchmarkProtocol)
    if breaches := policy_breaches(rules, environment.spec_as(ExecutionEnvironment)):
        raise Invalid("PROTOCOL_NOT_FOLLOWED", "", breaches[0])
    labels = {"derived_from": original.run.digest, "result_digest": file_digest}
    # The readers know a FlashInfer run by the start of its title and the end of its name.
    metadata = {
        "name": f"{protocol.metadata.name[:40]}-{named.name[-159:]}",
        "title": f"{(named.title or named.name)[:140]} · {(protocol.metadata.title or protocol.metadata.name)[:57]}",
        "description": "; ".join([reading.provenance, *reading.remarks])[:2000],
        "labels": labels | problem_as_labels(original.native) | software_labels(reading.libraries),
    }
    derived = {
        "implementationDigest": spec.implementation_digest,
        "workloadDigest": spec.workload_digest,
        "protocolDigest": protocol.digest,
        "environmentDigest": environment.digest,
        "status": reading.status,
        "observedAt": format_time(moment),
        **(_figures(reading, rules) if reading.statistics else {}),
        **({"evidence": {"logs": {"uri": evidence_url, "digest": file_digest}}} if evidence_url else {}),
    }
    return parse_manifest({"apiVersion": API_VERSION, "kind": "BenchmarkRun", "metadata": metadata, "spec": derived})


def _figures(reading: Reading, protocol: BenchmarkProtocol) -> dict[str, Any]:
    method, name = protocol.measurement, protocol.measurement.primary_statistic
    statistic = statistic_named(name)
    reading = with_statistic(reading, statistic)
    if statistic not in reading.statistics:
        why = f"gives no {name}, which the protocol reports, only {listed(reading.statistics)}"
        raise Invalid("PROTOCOL_NOT_FOLLOWED", "", f"{why}; have the harness write its samples")
    if reading.samples_ns and name != "unspecified" and statistic_of(reading.samples_ns, statistic) is None:
        why = f"cannot give `{name}`, which the protocol reports: it names no formula that kiledger knows"
        raise Invalid("PROTOCOL_NOT_FOLLOWED", "", why)
    if method.samples and reading.count and reading.count != method.samples:
        why = f"has {reading.count:,} samples, but the protocol takes {method.samples:,}"
        raise Invalid("PROTOCOL_NOT_FOLLOWED", "", why)
    if name in ("mean", "median"):
        return {"timing": timing_of(reading, name)}
    value = whole_ns(reading.statistics[statistic])
    return {"measurements": [{"metric": "latency", "statistic": name, "unit": "ns", "value": value}]}
