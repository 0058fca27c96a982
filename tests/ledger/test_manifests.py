import copy
import json
import re

import jsonschema
import msgspec
import pytest

from kiledger.readers.reader import read_manifests
from ledger.durations import format_quantity
from ledger.errors import Refusal
from ledger.files.source import InputFile
from ledger.manifests.comparison import metric_key, primary_measurement
from ledger.manifests.fields import Metadata, Timestamp
from ledger.manifests.manifest import SPECS, parse_manifest
from tests.support import manifests as m
from tests.support.shared import DATA, needs_data

SAFE = 2**53 - 1


def timed(**latency):
    return m.run(None, correctness={"comparator": "c"}, timing={"primaryStatistic": "mean", "latencyNs": latency})


@pytest.mark.parametrize("spelling", ["0.008 ms", "8us", "8 µs", "8μs", "8000 ns", "0.000008s", 8000.0])
def test_every_spelling_of_a_duration_gives_one_digest(spelling):
    assert (
        timed(mean=spelling, confidence95=[spelling, 9000]).digest == timed(mean=8000, confidence95=[8000, 9000]).digest
    )


def test_warmup_duration_is_normalised():
    spec = copy.deepcopy(m.PROTOCOL.document["spec"])
    spec["measurement"]["warmupDuration"] = "1.5 s"
    assert m.manifest("BenchmarkProtocol", spec).document["spec"]["measurement"]["warmupDuration"] == 1_500_000_000


def test_support_lists_are_sets_sorted_by_utf16():
    support = {"hardwareArchitectures": ["b", "a", "b"], "dtypes": [], "productsTested": ["\ufb33", "\U0001f600"]}
    normalised = m.implementation(support=support).document["spec"]["support"]
    assert normalised == {"hardwareArchitectures": ["a", "b"], "dtypes": [], "productsTested": ["\U0001f600", "\ufb33"]}


def test_metadata_is_outside_the_digest_and_a_timestamps_spelling_is_inside():
    spec = m.run().document["spec"]
    digest = m.manifest("BenchmarkRun", spec).digest
    assert m.manifest("BenchmarkRun", spec, title="other").digest == digest
    assert m.manifest("BenchmarkRun", spec | {"observedAt": "2026-01-01T00:00:00.000Z"}).digest != digest


@pytest.mark.parametrize(
    ("statistic", "latency", "value"),
    [
        ("mean", {"mean": 1, "median": 2}, 1),
        ("mean", {"median": 2}, 2),
        ("p95", {"mean": 1, "median": 0}, 0),
        ("median", {"mean": 1}, 1),
    ],
)
def test_primary_measurement(statistic, latency, value):
    run = m.run(None, timing={"primaryStatistic": statistic, "latencyNs": latency}, measurements=m.measured(9))
    primary = primary_measurement(run.spec)
    assert (primary.value, metric_key(primary)) == (value, f"latency:{statistic}:ns")


def operation(axis=None, argument=None):
    arguments = [argument or {"name": "x", "scalar": {"dtype": "f32"}}]
    spec = {"family": "f", "axes": {"n": axis} if axis else {}, "inputs": arguments, "outputs": arguments}
    return m.manifest("OperationSpec", spec | {"semantics": {"mutation": "none", "determinism": "unspecified"}})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: timed(p95=1), "spec.timing.latencyNs: needs `median` or `mean`"),
        (lambda: timed(mean=1, confidence95=[1, 2, 3]), "spec.timing.latencyNs.confidence95"),
        (lambda: timed(mean="0.5 ns"), "latencyNs.mean: 0.5 ns is not a whole number"),
        (lambda: timed(mean="1,5 ms"), "decimal point"),
        (lambda: timed(mean=2**53), "latencyNs.mean: is an integer beyond"),
        (lambda: timed(maen=1), "latencyNs.maen: is not a known field; did you mean `mean`"),
        (lambda: timed(mean=1, p05=None), "latencyNs.p05: is null"),
        (lambda: m.run(None), "a passed run needs a primary measurement"),
        (
            lambda: m.run(observedAt="2026-01-01T00:00:00+02:00"),
            "spec.observedAt: must be .* convert a time with an offset",
        ),
        (lambda: m.run(workloadDigest=m.WORKLOAD.digest + "\n"), "spec.workloadDigest"),
        (lambda: m.run(status="pased"), "spec.status: must be one of .*passed"),
        (lambda: operation({"role": "constant", "type": "integer"}), "axes.n: a constant axis needs `value`"),
        (lambda: operation({"role": "derived", "type": "integer"}), "a derived axis needs `expression`"),
        (lambda: operation(argument={"name": "x"}), r"inputs\[0\]: an argument is exactly one of"),
        (
            lambda: m.implementation(projectRevision={"repository": "http://a.example"}),
            "repository: must be an https URL",
        ),
        (
            lambda: m.manifest("SoftwareProject", {"name": "n", "homepage": "https://"}),
            "homepage: must be an https URL",
        ),
        (
            lambda: m.manifest("SoftwareProject", {"name": "n"}, sourceRefs=[{"url": "ftp://a"}]),
            "url: must be an https",
        ),
        (
            lambda: m.run(sourceNative={"source": "s", "metrics": {"a": 1, "b": "0,5", "c": "x"}}),
            "metrics.b: .*decimal point",
        ),
        (lambda: m.manifest("Kernel", {}), "kind: must be one of"),
    ],
)
def test_a_bad_manifest_is_refused_with_place_and_cause(build, message):
    with pytest.raises(Refusal, match=message):
        build()


@pytest.mark.parametrize(
    ("value", "unit", "shown"),
    [
        (197707, "ns", "197.7 µs"),
        (3700000, "ns", "3.7 ms"),
        (999_990, "ns", "1 ms"),
        (0, "ns", "0 ns"),
        (1.00486e-5, "s", "10.05 µs"),
        (8840.42, "tokens_s", "8,840.42 tokens_s"),
    ],
)
def test_quantities_for_people(value, unit, shown):
    assert format_quantity(value, unit) == shown


def published(kind):
    name = re.sub("(?<=.)([A-Z])", r"-\1", kind).lower()
    return json.loads((DATA / "schemas" / f"{name}.v1alpha1.schema.json").read_bytes())


def outline(schema, definitions, member=""):
    """A schema reduced to what it accepts, in a form that does not depend on who wrote it."""
    if "$ref" in schema:
        return outline(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        options = [outline(each, definitions, member) for each in schema["anyOf"] if each != {"type": "null"}]
        if {"type": "number"} in options:
            options = [each for each in options if each != {"type": "integer"}]
        return options[0] if len(options) == 1 else sorted(options, key=lambda each: each["type"])
    if "enum" in schema or "const" in schema:
        return {"enum": sorted(schema.get("enum") or [schema["const"]])}
    bounds = ("type", "minLength", "maxLength", "minimum", "maximum", "exclusiveMinimum", "minItems", "maxItems")
    kept = {name: schema[name] for name in bounds if name in schema and schema[name] not in (SAFE, -SAFE)}
    # URLs are stricter here by rule, and times and durations are spelt otherwise and tested by themselves.
    if "pattern" in schema and member not in ("repository", "homepage", "url", "observedAt"):
        kept["pattern"] = "duration" if "ns|us" in schema["pattern"] else schema["pattern"].replace(r"\Z", "$")
    if "prefixItems" in schema:
        return {"pair": [outline(each, definitions) for each in schema["prefixItems"]]}
    if "properties" in schema:
        kept["members"] = {name: outline(each, definitions, name) for name, each in schema["properties"].items()}
        kept |= {"required": sorted(schema.get("required", [])), "open": schema["additionalProperties"]}
    for part in ("items", "additionalProperties", "propertyNames"):
        if isinstance(schema.get(part), dict):
            kept[part] = outline({"type": "string", **schema[part]}, definitions)
    return kept


@needs_data
@pytest.mark.parametrize("kind", SPECS)
def test_structs_agree_with_the_published_schemas(kind):
    for member, shape in (("spec", SPECS[kind]), ("metadata", Metadata)):
        ours = msgspec.json.schema(shape)
        assert outline(ours, ours["$defs"]) == outline(published(kind)["properties"][member], {})


@needs_data
def test_timestamps_agree_with_the_published_schema():
    theirs = published("BenchmarkRun")["properties"]["spec"]["properties"]["observedAt"]["pattern"]
    ours = msgspec.json.schema(Timestamp)["pattern"]
    assert re.match(ours, "2024-02-29T23:59Z") and not re.match(ours, "2026-02-29T23:59Z")
    dates = [
        f"{year}-{month:02}-{day:02}" for year in (1900, 2000, 2024, 2026) for month in range(14) for day in range(33)
    ]
    for text in (
        date + clock
        for date in dates
        for clock in ("T23:59Z", "T00:00:00.123456789012Z", "T24:00Z", "T10:00:60Z", "T10:00")
    ):
        assert bool(re.match(ours, text)) == bool(re.match(theirs, text)), text


@needs_data
def test_the_sample_of_each_kind_is_read_and_valid():
    found = [each.manifest for file in (DATA / "manifests").glob("*.yaml") for each in read_manifests(InputFile(file))]
    assert {manifest.kind for manifest in found} == set(SPECS)
    for manifest in found:
        jsonschema.validate(manifest.document, published(manifest.kind))
        assert parse_manifest(json.loads(json.dumps(manifest.document))).digest == manifest.digest
