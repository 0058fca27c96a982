"""Every passed run of the real catalogue can be confirmed by a file in its own source's format."""

import json
from collections import Counter

import pytest

from kiledger.harness.formats import read_result
from kiledger.harness.reading import Choice, Original
from kiledger.harness.results import completed_rerun, reported_figure, require_same_hardware
from ledger.manifests.benchmarks import BenchmarkRun
from ledger.manifests.comparison import metric_key, primary_measurement
from ledger.manifests.manifest import parse_manifest
from ledger.times import now
from projections.rows import RunRow
from projections.rules import verdicts
from tests.support import manifests as m
from tests.support.harness_files import eval_lines, lines
from tests.support.shared import catalogue_manifests, needs_data

pytestmark = [needs_data, pytest.mark.slow]


@pytest.fixture(scope="module")
def passed():
    manifests = catalogue_manifests()
    runs = (each for each in manifests.values() if each.kind == "BenchmarkRun" and each.spec.status == "passed")
    return [Original.among(manifests, run.digest) for run in runs]


def own_file(original, value_ns):
    """The cases' times differ, so that only the source's own way of combining them gives the run's value."""
    workload, native = original.workload.spec, original.native
    cases = [each.axes for each in getattr(workload, "cases", [workload])]
    times = [value_ns] * len(cases)
    if cases[1:] and primary_measurement(original.spec).statistic == "unspecified":
        times[0] *= 4
    elif cases[1:]:
        times[0], times[-1] = value_ns * 4, value_ns / 4
    if native.source == "gpumode-kernelbot":
        return eval_lines(
            *(("; ".join(f"{k}: {v}" for k, v in axes.items()), ns) for axes, ns in zip(cases, times, strict=True))
        )
    named = {"definition": native.benchmark, "solution": original.run.metadata.title.partition(" · ")[0]}
    evaluation = {"status": "PASSED", "environment": {"hardware": original.platform.hardware.product}}
    return lines(
        {**named, "workload": {"axes": axes}, "evaluation": {**evaluation, "performance": {"latency_ms": ns / 1e6}}}
        for axes, ns in zip(cases, times, strict=True)
    )


def verdict(original, text):
    reading = read_result(text, "out", original, Choice())
    require_same_hardware(reading, original.environment, "out")
    terms = {"request": m.fake_digest("request"), "file_digest": m.fake_digest(text), "moment": now()}
    result = completed_rerun(reading, original, environment=original.environment, **terms)
    spec, primary = parse_manifest(result.run).spec_as(BenchmarkRun), primary_measurement(original.spec)
    if result.samples_ns:
        verdicts.require_samples_agree(result.samples_ns, spec)
    row = RunRow(0, "", "passed", "", "", "", "", metric=metric_key(primary), value=float(primary.value))
    return verdicts.judge(row, spec, stands=True, same_platform=True, tolerance=0.001)[0]


def value_of(original):
    return float(reported_figure(original.spec)[1])


def test_all_are_confirmed_from_their_own_figures(passed):
    assert Counter(verdict(each, own_file(each, value_of(each))) for each in passed) == {"confirmed": 7771}


def test_all_are_confirmed_by_plain_samples(passed):
    assert Counter(verdict(each, json.dumps({"samplesNs": [value_of(each)]})) for each in passed) == {"confirmed": 7771}


def test_a_slower_file_diverges(passed):
    assert {verdict(each, own_file(each, value_of(each) * 1.01)) for each in passed[::50]} == {"diverged"}
