"""What lets an audit cope with a large ledger changes none of its findings."""

import re

import msgspec
import pytest

from kiledger.auditing import audit, replay_export
from kiledger.client.client import LedgerClient
from kiledger.watch import live_audit
from kiledger.watch.questions import RUN
from kiledger.watch.reference import reference_copy
from ledger.files.source import InputFile
from projections.rules.ranking import replayed_results, results_root
from projections.verify import spilling
from projections.verify.summary import Coverage, OutputDigests, summarise
from tests.support.commands import kiledger
from tests.support.histories import fill

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def filled(served):
    fill(served)
    served.untouched = [served.run(900 + number) for number in range(12)]
    return served


@pytest.mark.parametrize("workers", [1, 2])
def test_a_replay_that_spills_and_reads_outlines_finds_what_a_whole_one_does(filled, tmp_path, monkeypatch, workers):
    kiledger("export", "-o", file := tmp_path / "export", "--url", filled.url)
    outputs = OutputDigests()
    whole, _ = replay_export(InputFile(file), filled.log_key, [], observe=outputs.observe)
    monkeypatch.setattr(spilling, "_HELD", 2)
    lean = audit(file, filled.log_key, workers=workers)
    assert lean == summarise(whole, filled.log_key, outputs)
    assert lean.results_root == results_root(replayed_results(whole.state))
    spilled, _ = replay_export(InputFile(file), filled.log_key, [], lean=True)
    assert len(spilled.state.runs) <= 2 < len(spilled.state.runs.in_order()) == len(whole.state.runs)


def test_a_report_is_the_same_when_its_replay_spills(filled, tmp_path, monkeypatch):
    kiledger("export", "-o", file := tmp_path / "export", "--url", filled.url)

    def report():
        audit(file, filled.log_key, report=(page := tmp_path / "report.html"), runs=filled.untouched[:2])
        return re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z", "", page.read_text())

    whole = report()
    monkeypatch.setattr(spilling, "_HELD", 2)
    assert filled.untouched[0] in whole and report() == whole


def test_every_touched_run_is_asked_about_singly_and_a_new_sample_of_the_rest(filled, monkeypatch):
    monkeypatch.setattr(live_audit, "SAMPLE", 3)
    with LedgerClient(filled.url) as client, reference_copy(client) as copy:
        touched = {run.digest for run in client.runs() if run.counts.events > 1}
        every = {run.digest for run in client.runs()}

        def asked(**how):
            questions = live_audit.Comparison(client, copy, **how).questions
            return frozenset(each.name for each in questions if each.route == RUN and each.at is None)

        samples = {asked() for _ in range(6)}
        assert len(samples) > 1 and all(each > touched and len(each - touched) == 3 for each in samples)
        assert asked(exhaustive=True) == every
    monkeypatch.setattr(live_audit.Comparison, "mismatches", lambda *_: ())  # only what it prints is of interest here
    printed = kiledger("audit", "--url", filled.url, "--log-key", filled.log_key).out
    assert f"all {len(every)} runs" in printed and f"3 of {len(every - touched)} others" in printed
    assert f"{1 - 3 / len(every - touched):.1%} for a lie" in printed
    assert "chance" not in kiledger("audit", "--url", filled.url, "--log-key", filled.log_key, "--exhaustive").out


def test_the_chances_of_a_miss_are_those_of_drawing_without_replacement():
    assert msgspec.structs.astuple(Coverage.of(45, 9, touched=5, sampled=2))[4:] == (38 / 40, 38 * 37 / (40 * 39))
    assert msgspec.structs.astuple(Coverage.of(5, 1, touched=5, sampled=0))[4:] == (0, 0)
