"""The rerun guide, followed as written."""

import re

from tests.support.commands import kiledger
from tests.support.guides import code_blocks, follow_script
from tests.support.shared import ROOT

BLOCKS = code_blocks((ROOT / "docs/reruns.md").read_text("utf-8"), "sh")


def test_the_walkthrough_and_then_another_protocol(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for block, reruns in zip(BLOCKS, (2, 1), strict=True):
        shown = follow_script(block, tmp_path, forked=True)
        # The verdict depends on what else this machine is doing.
        verdicts = re.findall(r"^Request .*: (confirmed|diverged|inconclusive) ", shown, re.M)
        assert len(verdicts) == reruns
        level = ["reported", "verified", "replicated"][verdicts.count("confirmed")]
        assert level in re.search("^evidence.*", shown, re.M)[0]
    assert "under other protocols" in shown
    listed = kiledger("rerun", "list", "--data", tmp_path / "lane", "--json").json["items"]
    assert {each["cause"] for each in listed} <= {"WITHIN_TOLERANCE", "OUTSIDE_TOLERANCE", "NOISY"}
