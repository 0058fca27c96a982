"""`kiledger rerun plan`, and the same list on the reruns page."""

import json
from datetime import timedelta

import httpx
import pytest

from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.desk import Desk
from tests.support.servers import Server


@pytest.fixture
def planned(desk, tmp_path):
    desk.upgrade("v3")
    (tmp_path / "machine.json").write_text(json.dumps(m.ENVIRONMENT.document))

    def plan(runner, *flags):
        there = ["--runner", runner.id, "--environment", tmp_path / "machine.json", *desk.flags]
        return kiledger("rerun", "plan", *there, "--json", *flags).json["items"]

    return plan


def cohort(desk: Desk, *values, **spec):
    """Gives its first run."""
    workload = m.fake_digest(desk.size)
    return next(iter([desk.run(value, workloadDigest=workload, **spec) for value in values]))


def test_the_most_telling_come_first_and_those_with_code_first_among_them(desk, planned, tmp_path):
    north, south = desk.runner(), desk.runner("south", "s1")
    (file := tmp_path / "kernel.py").write_text("kernel = 1")
    coded = desk.ingest(m.implementation(source={"contentDigest": m.fake_digest("kernel = 1")}))
    leader, coded_leader = cohort(desk, 1000, 1999), cohort(desk, 1000, 1100, implementationDigest=coded)
    outlier, far_outlier = cohort(desk, 1000, 2000), cohort(desk, 1000, 4100)
    verified, contested, _ = cohort(desk, 1000), cohort(desk, 1000), cohort(desk, 1000)
    cohort(desk, 1, 9, environmentDigest=desk.ingest(m.environment(product="NVIDIA H200")))
    desk.retract(cohort(desk, 1, 1000))
    desk.rerun(verified, north, [1000] * 5), desk.fail(contested, north)
    kiledger("artifact", "add", file, "--license", "MIT", *desk.flags)
    assert [(each["run"], each["why"], each["hasSource"]) for each in planned(south)] == [
        (far_outlier, "OUTLIER", False),
        (outlier, "OUTLIER", False),
        (contested, "CONTESTED", False),
        (verified, "NEEDS_SECOND_OPERATOR", False),
        (coded_leader, "LEADER", True),
        (leader, "LEADER", False),
    ]
    desk.request(outlier, north, repeats=5)
    assert [each["run"] for each in planned(north)] == [far_outlier, coded_leader, leader]
    with Server(desk.home.folder, desk.home.database_url) as server:
        page = httpx.get(f"{server.url}/reruns").text.partition('id="plan"')[2]
    assert "4.1 times as fast" in page and page.index(coded_leader[7:]) < page.index(leader[7:])


def test_hours_go_by_earlier_reruns_or_else_by_ten_minutes(desk, planned):
    runner, runs = desk.runner(), [cohort(desk, 1000, 1100) for _ in range(6)]
    assert [each["estimatedSeconds"] for each in planned(runner, "--hours", 0.5)] == [600] * 3
    overnight = desk.request(lone := cohort(desk, 1000), runner, repeats=5, expires_in=timedelta(days=1))
    desk.skew += timedelta(hours=14)
    desk.send(desk.result(lone, overnight, [1000] * 5), lone, runner)
    assert [each["estimatedSeconds"] for each in planned(runner, "--hours", 0.5)] == [600] * 3
    requests = [desk.request(run, runner, repeats=5) for run in runs[:3]]
    for run, request in zip(runs, requests, strict=False):
        desk.skew += timedelta(seconds=100)  # the second and the third wait for their turn, which is not their time
        desk.send(desk.result(run, request, [1000] * 5), run, runner)
    estimates = [each["estimatedSeconds"] for each in planned(runner, "--hours", 0.06)]
    assert len(estimates) == 2 and all(100 <= each <= 105 for each in estimates)
