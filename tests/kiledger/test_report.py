"""`audit --report`."""

import html
import re

import pytest

import kiledger as library
from ledger.events import predicates as p
from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.histories import fill
from tests.support.nodes import node
from tests.support.seals import saved

pytestmark = pytest.mark.slow

HOSTILE = '<script src="https://example.invalid/x"></script>'


def text_of(file):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", file.read_text())).split())


def test_the_report_says_what_was_checked_and_how_each_run_stands(small_sample, sqlite_desk, tmp_path, stack):
    desk, report = sqlite_desk, tmp_path / "report.html"
    runs, best, _ = fill(desk)
    odd = desk.ingest(m.run(title=HOSTILE), source=p.Source(slug="board", external_id="9"))
    export, flags = saved(tmp_path, desk.export(), "log.jsonl"), ("--log-key", desk.log_key, "--report", report)
    summary = kiledger("audit", export, *flags, "--run", best[7:19], "--run", "board/9", "--json").json
    text, view = text_of(report), desk.view(best)
    for fact in (
        *(str(each) for each in (desk.log_key, summary["root"], summary["resultsRoot"], odd, HOSTILE)),
        f"Size {desk.size} events",
        f"Disputes: 1 contested A fictional run {runs[2]}",
        "Unanswered rerun requests: 1",
        "runner revoked as compromised, and distrusted from event 0",
        f"Rank {view.rank} of {view.cohort.size}",
        "rerun.completed: confirmed, by south@s1",
    ):
        assert fact in text
    assert not re.search(r"<(script|link|img)|url\(", report.read_text())
    library.audit(export, desk.log_key, report=report, runs=runs[4])
    assert "Not ranked Standing Retracted" in text_of(report)
    kiledger("audit", "--url", node(stack, desk).url, *flags)
    assert "The server's answers agree" in text_of(report)
    assert "UNKNOWN_RUN" in kiledger("audit", export, *flags, "--run", "0" * 12, code=1).err
    assert "FILE_EXISTS" in kiledger("audit", export, *flags[:2], "--report", export, code=2).err


def test_a_failed_audit_replaces_the_report_of_a_passed_one(sqlite_desk, tmp_path):
    report, export = tmp_path / "report.html", saved(tmp_path, sqlite_desk.export(), "log.jsonl")
    kiledger("audit", export, "--log-key", sqlite_desk.log_key, "--report", report)
    assert "Passed." in text_of(report)
    export.write_bytes(b"".join(export.read_bytes().splitlines(keepends=True)[:-1]))
    kiledger("audit", export, "--log-key", sqlite_desk.log_key, "--report", report, code=1)
    assert "Passed." not in text_of(report) and "[TRUNCATED]" in text_of(report)
