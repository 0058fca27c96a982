"""Lists, work in bulk, and tables."""

import csv
import json
import re

import pytest

from keys.ed25519 import PrivateKey
from kiledger.watch.tables import COLUMNS, headings
from ledger.events import predicates as p
from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.histories import fill
from tests.support.seals import saved
from tests.support.shared import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def desk(sqlite_desk):
    return sqlite_desk


def test_reruns_are_requested_from_a_pipe_once_each(desk):
    *runs, retracted = [desk.run(1000 + number) for number in range(4)]
    desk.retract(retracted), desk.request(runs[0], desk.runner())
    names, request = (
        kiledger("runs", "--digests", *desk.flags).out,
        ("rerun", "request", "--runner", "north-n1", *desk.flags),
    )
    before = desk.dump()
    assert "would record 3 rerun requests, and skip 1" in kiledger(*request, "-", "--dry-run", stdin=names).out
    assert "line 5" in kiledger(*request, "-", stdin=f"{names}nonsense\n", code=2).err
    assert desk.dump() == before
    done = kiledger(*request, "-", "--json", stdin="\ufeff" + names.replace("\n", "\r\n\r\n"), code=1).json
    assert [[each["run"] for each in done[part]] for part in ("recorded", "skipped", "refused")] == [
        runs[1:],
        runs[:1],
        [retracted],
    ]
    assert kiledger(*request, *runs, "--json").json["recorded"] == []
    assert [kiledger(*request, runs[0], *flag, "--json").json["new"] for flag in ((), ("--again",))] == [False, True]
    assert [len(desk.reruns(run)) for run in runs] == [2, 1, 1]


def test_one_file_attests_to_every_run_that_it_measures(desk, tmp_path):
    def ingest(problem, variant="torch", **spec):
        native = {
            "source": "kernelbench",
            "benchmark": f"host/baseline_time_{variant}.json",
            "externalId": f"host/{variant}/level1/{problem}",
        }
        return desk.run(
            None, timing={"primaryStatistic": "mean", "latencyNs": {"mean": 2_000_000}}, sourceNative=native, **spec
        )

    near, far = ingest("1_a.py"), ingest("2_b.py")
    ingest("3_absent.py"), ingest("1_a.py", "torch_compile"), desk.run()
    ingest("1_a.py", environmentDigest=desk.ingest(m.environment(product="NVIDIA A100")))
    timings = {name: {"mean": mean, "hardware": "NVIDIA B200"} for name, mean in (("1_a.py", 2.01), ("2_b.py", 3.0))}
    file = saved(tmp_path, {"level1": timings}, "baseline_time_torch.json")
    attest = ("attest", "--from", file, "--all", "--key", desk.key_file(PrivateKey.generate()), *desk.flags, "--json")
    size = desk.size
    assert [each["run"] for each in kiledger(*attest, "--dry-run").json["planned"]] == [near, far] and desk.size == size
    first, again = kiledger(*attest).json, kiledger(*attest).json
    assert [(len(each["recorded"]), len(each["skipped"])) for each in (first, again)] == [(2, 2), (0, 4)]
    assert [desk.history(run)[-1].details["kind"] for run in (near, far)] == ["reproduced", "could_not_reproduce"]
    assert kiledger("attest", near, *attest[1:3], *attest[4:]).json["new"] is False


def test_a_spammers_notes_are_erased_after_the_count_is_shown(desk):
    spammer, runs = PrivateKey.generate(), [desk.run(), desk.run()]
    for run in runs:
        desk.attest(run, spammer, body="spam"), desk.report(run, spammer, "spam"), desk.attest(run, body="honest")
    redact, before = ("redact", "--by-key", spammer.id[7:19], "--reason", "abuse", *desk.flags), desk.dump()
    assert "has 4 notes and reports" in kiledger(*redact, stdin="n\n", code=1).err
    kiledger(*redact, "--dry-run")
    assert desk.dump() == before
    assert [len(kiledger(*redact, "--yes", "--json").json["recorded"]) for _ in range(2)] == [4, 0]
    payloads = b"".join(entry.payload or b"" for entry in desk.entries())
    assert (payloads.count(b"spam"), payloads.count(b"honest")) == (0, 2)


def test_changes_and_the_monitor_say_the_same(desk):
    fill(desk)
    feed = kiledger("changes", "--since", "2020-01-01", *desk.flags, "--json").json
    notices = map(json.loads, kiledger("monitor", "--once", "--json", *desk.flags).out.splitlines())
    told = {(each["index"], each["subject"]) for each in notices if each["kind"] in ("level", "contested", "standing")}
    assert told == {(each["index"], each["run"]) for each in feed["items"] if each["before"]}
    shown = kiledger("changes", "--since", 10, "--until", desk.size - 1, *desk.flags)
    assert all(words in shown.out for words in ("verified → replicated", "now contested", "retracted", "reinstated"))
    assert "superseded" not in shown.out and f"--since {desk.size - 1}" in shown.err


def test_rank_takes_a_cohort_and_says_which_event_moved_a_run(desk):
    desk.ingest(m.WORKLOAD)
    run, since = desk.run(1000), desk.size
    faster, _ = desk.run(900), desk.run(1100)
    moves = kiledger("rank", run, "--since", since, *desk.flags, "--json").json["history"]
    assert [(each["run"] == faster, each["rankBefore"], each["rankAfter"]) for each in moves] == [
        (True, 1, 2),
        (False, 2, 2),
    ]
    cohort = desk.view(run).cohort
    for name in (cohort.id, cohort.comparison_key[7:19]):
        assert f"leader {run[7:19]} → {faster[7:19]}" in kiledger("rank", name, "--since", since, *desk.flags).out


def test_reports_says_who_closed_each_when_and_why(desk):
    run, maintainer = desk.run(), desk.grant("maintainer")
    desk.send(p.ReportResolved(event=desk.report(run).event, outcome="dismissed", note="It is right"), run, maintainer)
    desk.report(run, detail="Still open")
    assert re.search(r"dismissed +closed by maintainer at 20.* UTC: It is right", kiledger("reports", *desk.flags).out)
    assert [each["detail"] for each in kiledger("reports", "--state", "open", *desk.flags, "--json").json["items"]] == [
        "Still open"
    ]


def test_tables_are_rebuilt_from_the_log_and_text_stays_text(desk, tmp_path):
    runs, best, _ = fill(desk)
    size, body = desk.size, '=HYPERLINK("x"), µs\r\nnext'
    desk.attest(best, body=body, author=" @cmd"), desk.retract(best)
    expected = {
        at: [[run, (view := desk.view(run, at)).evidence.level, str(view.rank or "")] for run in runs]
        for at in (size, desk.size)
    }
    desk.sql("UPDATE history SET level = 'replicated'")

    def rows(name):
        with (tmp_path / "out" / name).open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    for at in expected:
        counts = kiledger("tables", tmp_path / "out", "--at", at, *desk.flags, "--json").json["rows"]
        assert [[row[name] for name in ("digest", "level", "rank")] for row in rows("runs.csv")] == expected[at]
        assert counts == {name: len(rows(name)) for name in COLUMNS} and all(counts.values())
    note = rows("attestations.csv")[-1]
    assert (note["run"], note["body"], note["author"]) == (best, f"'{body}", "' @cmd")
    assert "-0.00299" in "".join(row["deviation"][:8] for row in rows("reruns.csv")), "a negative number stays a number"
    guide = (ROOT / "docs/auditing.md").read_text()
    assert [
        name for name, columns in COLUMNS.items() if f"| `{name}` | `{' '.join(headings(columns))}` |" not in guide
    ] == []
