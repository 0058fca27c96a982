"""A run measured under another protocol. That is another experiment, so it is a new run and confirms nothing."""

from datetime import datetime
from typing import Any

from kiledger.harness.arithmetic import whole_ns
from kiledger.harness.reading import INCOMPLETE, Original, Reading, listed, problem_as_labels
from kiledger.harness.results import statistic_named, timing_of
from kiledger.harness.samples import with_statistic
from ledger.errors import Invalid
from ledger.manifests.benchmarks import BenchmarkProtocol, ExecutionEnvironment
from ledger.manifests.manifest import API_VERSION, Manifest, parse_manifest
from ledger.manifests.versions import software_labels
from ledger.times import format_time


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
    _require_device_policy(rules, environment.spec_as(ExecutionEnvironment))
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
    if method.samples and reading.count and reading.count != method.samples:
        why = f"has {reading.count:,} samples, but the protocol takes {method.samples:,}"
        raise Invalid("PROTOCOL_NOT_FOLLOWED", "", why)
    if name in ("mean", "median"):
        return {"timing": timing_of(reading, name)}
    value = whole_ns(reading.statistics[statistic])
    return {"measurements": [{"metric": "latency", "statistic": name, "unit": "ns", "value": value}]}


def _require_device_policy(protocol: BenchmarkProtocol, environment: ExecutionEnvironment) -> None:
    """What only one of them states is no contradiction."""
    wanted, found = protocol.device_policy, environment.settings
    for member in wanted.__struct_fields__ if wanted and found else ():
        pair = getattr(wanted, member), getattr(found, member)
        if None not in pair and pair[0] != pair[1]:
            why = f"was measured with {member.replace('_', ' ')} {pair[1]}, but the protocol asks for {pair[0]}"
            raise Invalid("PROTOCOL_NOT_FOLLOWED", "", why.lower())
