"""Starting levels, controlled reruns, their verdicts, and the levels that follow."""

from datetime import timedelta

import msgspec
import pytest

from keys.ed25519 import PrivateKey
from ledger.events import predicates as p
from projections.queries import histories, lookups
from tests.support import manifests as m

RAW = m.LOGS["logs"]
SOURCE_FILE = m.implementation(projectRevision={}, source={"contentDigest": m.fake_digest("file")})
NO_SOURCE = m.implementation(projectRevision={"version": "1"})


def test_the_starting_level_needs_workload_source_and_raw_evidence(desk):
    early = desk.run(evidence=m.LOGS)
    for manifest in (m.WORKLOAD, m.IMPLEMENTATION, SOURCE_FILE, NO_SOURCE):
        desk.ingest(manifest)
    sampled = {"primaryStatistic": "median", "latencyNs": {"median": 5}, "rawSamples": RAW}
    for complete in (
        {"evidence": m.LOGS},
        {"evidence": {"rawSamples": RAW}},
        {"timing": sampled},
        {"evidence": m.LOGS, "implementationDigest": SOURCE_FILE.digest},
    ):
        assert desk.level(desk.run(**complete)) == "reproducible"
    for gap, spec in {
        "NO_RAW_EVIDENCE": {"evidence": {}},
        "NO_SOURCE": {"implementationDigest": NO_SOURCE.digest},
        "NO_IMPLEMENTATION": {"implementationDigest": m.WORKLOAD.digest},
        "NO_WORKLOAD": {"workloadDigest": m.fake_digest("absent")},
    }.items():
        evidence = desk.view(desk.run(**{"evidence": m.LOGS, **spec})).evidence
        assert (evidence.level, evidence.reasons[0].code) == ("reported", gap)
    assert desk.level(early) == "reported", "manifests that arrive later change nothing"


def test_notes_reports_and_source_checks_change_nothing_whoever_signs(desk):
    run, rival = desk.run(1000), desk.run(1000)
    before = desk.view(run).evidence, desk.ranking(rival)
    for key in (PrivateKey.generate(), desk.admin, desk.runner(), desk.grant("maintainer")):
        desk.attest(run, key, observed_ns=1000)
        desk.attest(run, key, kind="could_not_reproduce")
        desk.report(run, key)
    desk.send(p.SourceChecked(snapshot_digest=m.fake_digest("file"), outcome="differs", differences=["mean"]), run)
    assert (desk.view(run).evidence, desk.ranking(rival)) == before
    assert desk.view(run).counts.attestations == 8


def test_replicated_needs_another_operator_and_another_host(desk):
    run = desk.run()
    for operator, host, level in (("a", "x", "verified"), ("a", "x", "verified"), ("a", "y", "verified")):
        desk.rerun(run, desk.runner(operator, host))
        assert desk.level(run) == level
    other = desk.run()
    for operator, host, level in (("a", "x", "verified"), ("b", "x", "verified"), ("a", "y", "replicated")):
        desk.rerun(other, desk.runner(operator, host))
        assert desk.level(other) == level
    assert [item.level for item in desk.history(other)] == ["reported"] * 2 + ["verified"] * 4 + ["replicated"]


@pytest.mark.parametrize(
    ("result", "verdict", "cause"),
    [
        ({"value": 1050}, "confirmed", "WITHIN_TOLERANCE"),
        ({"value": 950}, "confirmed", "WITHIN_TOLERANCE"),
        ({"value": 1051}, "diverged", "OUTSIDE_TOLERANCE"),
        ({"value": 949}, "diverged", "OUTSIDE_TOLERANCE"),
        ({"status": "incorrect_numerical"}, "failed", "NOT_PASSED"),
        ({"status": "timeout", "value": None}, "failed", "NOT_PASSED"),
        ({"status": "incomplete_evidence"}, "inconclusive", "INCOMPLETE_EVIDENCE"),
        ({"value": None, "measurements": m.measured(1000)}, "inconclusive", "METRIC_DIFFERS"),
        ({"status": "runtime_error", "environment": m.environment(product="H100")}, "inconclusive", "PLATFORM_DIFFERS"),
    ],
)
def test_verdicts(sqlite_desk, result, verdict, cause):
    run = sqlite_desk.run(1000)
    rerun, evidence = sqlite_desk.rerun(run, sqlite_desk.runner(), **result), sqlite_desk.view(run).evidence
    assert (rerun.state, rerun.verdict, rerun.cause) == ("completed", verdict, cause)
    assert evidence.level == ("verified" if verdict == "confirmed" else "reported")
    assert evidence.contested == (verdict in ("failed", "diverged"))


def test_tolerance_is_exact_in_decimals_where_doubles_would_err(desk):
    assert 0.33 - 0.3 > 0.1 * 0.3
    run, runner = desk.run(None, measurements=m.measured(0.3)), desk.runner()
    edge = desk.rerun(run, runner, None, tolerance=0.1, measurements=m.measured(0.33))
    assert (edge.verdict, edge.deviation) == ("confirmed", 0.1)
    assert (
        desk.rerun(run, runner, None, tolerance=0.1, measurements=m.measured(0.3300000000000001)).verdict == "diverged"
    )


def test_a_result_for_a_run_that_no_longer_stands_is_inconclusive(desk):
    run, runner = desk.run(), desk.runner()
    request = desk.request(run, runner)
    desk.retract(run)
    desk.send(desk.result(run, request, status="runtime_error"), run, runner)
    assert (desk.reruns(run)[0].verdict, desk.reruns(run)[0].cause) == ("inconclusive", "ORIGINAL_NOT_STANDING")


def test_the_platform_must_agree_wherever_the_original_states_it(desk):
    runner = desk.runner()

    def verdict(original, rerun):
        run = desk.run(environmentDigest=original.digest)
        return desk.rerun(run, runner, environment=rerun).verdict

    stated = {"formFactor": "SXM", "count": 1, "memoryBytes": 8, "libraries": {"evaluation_stack": "v1", "torch": "2"}}
    full, vague = m.environment(**stated), m.environment(architecture="unknown", formFactor="runner:B200")
    desk.ingest(full), desk.ingest(vague)
    changes = {
        "vendor": "amd",
        "product": "X",
        "architecture": "unknown",
        "formFactor": "PCIe",
        "count": 2,
        "memoryBytes": 9,
    }
    for name, value in (changes | {"libraries": {"evaluation_stack": "v2"}}).items():
        assert verdict(full, m.environment(**stated | {name: value})) == "inconclusive", name
    assert verdict(full, m.ENVIRONMENT) == "inconclusive"
    assert (
        verdict(full, m.environment(**stated | {"libraries": {"evaluation_stack": "v1"}, "interconnect": "x"}))
        == "confirmed"
    )
    assert verdict(vague, full) == "confirmed"


@pytest.mark.parametrize("against", [{"value": 2000}, {"status": "incorrect_shape"}])
def test_a_bad_result_withdraws_only_its_operators_confirmations(desk, against):
    run, north, north_too, south = (
        desk.run(),
        desk.runner("north", "1"),
        desk.runner("north", "2"),
        desk.runner("south", "3"),
    )
    desk.rerun(run, north), desk.rerun(run, south)
    desk.rerun(run, north_too, **against)
    assert [rerun.counts for rerun in desk.reruns(run)] == [False, True, False]
    desk.rerun(run, north, status="incomplete_evidence")
    assert (desk.level(run), desk.view(run).evidence.contested) == ("verified", True)
    desk.rerun(run, north)
    assert (desk.level(run), desk.view(run).evidence.contested) == ("replicated", False)


def test_distrust_voids_from_its_index_and_plain_revocation_voids_nothing(desk):
    early, late, runner = desk.run(), desk.run(), desk.runner()
    first, second = desk.rerun(early, runner), desk.rerun(late, runner)
    desk.revoke(runner)
    assert (desk.level(early), desk.level(late)) == ("verified", "verified")
    revocation = desk.revoke(runner, second.result_index)
    assert (desk.level(early), desk.level(late), desk.reruns(late)[0].voided) == ("verified", "reported", True)
    assert [desk.reruns(run)[0].voided_by for run in (early, late)] == [None, "key.revoked"]
    assert [(item.type, item.level) for item in desk.history(late)][-1] == ("key.revoked", "reported")
    assert desk.history(early)[-1].type == "rerun.completed"
    assert [(each.run, each.before, each.after) for each in desk.read(lookups.level_changes, revocation.index)] == [
        (late, "verified", "reported")
    ]
    for not_earlier in (None, second.result_index):
        with desk.refuses("ALREADY_REVOKED"):
            desk.revoke(runner, not_earlier)
    desk.revoke(runner, first.result_index)
    assert desk.level(early) == "reported"


def test_a_withdrawn_confirmation_stays_so_when_what_withdrew_it_is_voided(desk):
    run, honest, stolen = desk.run(), desk.runner("north", "1"), desk.runner("north", "2")
    desk.rerun(run, honest), desk.rerun(run, stolen, 5000)
    desk.revoke(stolen, 0)
    assert (desk.level(run), desk.view(run).evidence.contested) == ("reported", False)


def test_standing_never_changes_a_level(desk):
    run = desk.run()
    desk.rerun(run, desk.runner())
    desk.retract(run)
    desk.send(p.RunSuperseded(by=desk.run(), reason="newer"), run)
    desk.send(p.RunReinstated(reason="wrongly"), run)
    assert [item.level for item in desk.history(run)][2:] == ["verified"] * 4


def test_a_request_names_a_standing_passed_benchmark_run_and_a_live_runner(desk):
    run, runner, gone, maintainer = desk.run(), desk.runner(), desk.runner("x", "y"), desk.grant("maintainer")
    retracted, failed, serving = desk.run(), desk.run(status="timeout"), desk.ingest(m.serving_run())
    desk.retract(retracted), desk.revoke(gone)
    for code, subject, key, options in (
        ("RUN_NOT_STANDING", retracted, runner, {}),
        ("NOT_RERUNNABLE", failed, runner, {}),
        ("NOT_RERUNNABLE", serving, runner, {}),
        ("UNKNOWN_RUN", m.PROTOCOL.digest, runner, {}),
        ("NOT_A_RUNNER", run, maintainer, {}),
        ("RUNNER_REVOKED", run, gone, {}),
        ("INVALID_FIELD", run, runner, {"tolerance": 0}),
        ("INVALID_FIELD", run, runner, {"tolerance": 0.2501}),
        ("ALREADY_EXPIRED", run, runner, {"expires_in": timedelta(seconds=-1)}),
    ):
        with desk.refuses(code):
            desk.request(subject, key, **options)
    desk.request(run, runner, 0.25, by=maintainer)


def test_tolerance_cannot_be_widened_after_a_divergence(desk):
    run, runner = desk.run(), desk.runner()
    desk.rerun(run, runner, 1100, tolerance=0.05)
    with desk.refuses("TOLERANCE_WIDENED"):
        desk.request(run, runner, 0.051)
    assert desk.rerun(run, runner, tolerance=0.05).verdict == "confirmed"


def test_a_request_takes_one_result_from_its_runner_before_it_expires(desk):
    run, other, runner, stranger = desk.run(), desk.run(), desk.runner(), desk.runner("south", "s")
    request, lapsing = desk.request(run, runner), desk.request(run, runner)
    for code, subject, named, key in (
        ("WRONG_RUNNER", run, request, stranger),
        ("NOT_ALLOWED", run, request, desk.admin),
        ("UNKNOWN_REQUEST", other, request, runner),
        ("UNKNOWN_REQUEST", run, m.fake_digest("none"), runner),
    ):
        with desk.refuses(code):
            desk.send(desk.result(subject, named), subject, key)
    desk.send(desk.result(run, request), run, runner)
    with desk.refuses("ALREADY_COMPLETED"):
        desk.send(desk.result(run, request), run, runner)
    before, desk.skew = desk.size, timedelta(hours=1)
    with desk.refuses("REQUEST_EXPIRED"):
        desk.send(desk.result(run, lapsing), run, runner)
    desk.attest(other)
    assert [rerun.state for rerun in desk.reruns(run, at=before)] == ["completed", "open"]
    assert [
        rerun.request for rerun in desk.read(histories.rerun_page, 10, None, state="expired", at=desk.size).items
    ] == [lapsing]


def test_a_result_must_be_a_new_measurement_of_the_same_experiment(desk):
    original, runner = m.run(), desk.runner()
    run = desk.ingest(original)
    request = desk.request(run, runner)
    for member in ("implementationDigest", "workloadDigest", "protocolDigest", "environmentDigest"):
        with desk.refuses("RESULT_MISMATCH"):
            desk.send(desk.result(run, request, **{member: m.fake_digest("other")}), run, runner)
    result = desk.result(run, request)
    with desk.refuses("RESULT_REUSED"):
        desk.send(msgspec.structs.replace(result, run=original.document), run, runner)
    desk.send(result, run, runner)
    again = desk.request(run, runner)
    with desk.refuses("RESULT_REUSED"):
        desk.send(msgspec.structs.replace(result, request=again), run, runner)
    assert desk.ranking(run) == [(run, 1)], "a result is not ranked as a run"


def test_samples_must_agree_with_the_stated_mean_and_median_within_1_ns(desk):
    run, runner = desk.run(), desk.runner()
    request = desk.request(run, runner)
    timing = {"primaryStatistic": "median", "latencyNs": {"median": 1000, "mean": 1010}}
    for samples in ([990, 1002, 1038], [990, 1000, 1043.1]):
        with desk.refuses("SAMPLES_DISAGREE"):
            desk.send(desk.result(run, request, timing=timing, samples=samples), run, runner)
    desk.send(desk.result(run, request, timing=timing, samples=[990, 1001, 1042]), run, runner)
    assert desk.level(run) == "verified"
