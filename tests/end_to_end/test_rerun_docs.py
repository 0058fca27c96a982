"""The rerun guide, followed as written."""

import re

from tests.support.guides import code_blocks, follow_script
from tests.support.shared import ROOT

BLOCKS = code_blocks((ROOT / "docs/reruns.md").read_text("utf-8"), "sh")


def test_the_walkthrough_and_then_another_protocol(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for block, reruns in zip(BLOCKS, (2, 1), strict=True):
        shown = follow_script(block, tmp_path, forked=True)
        # Which of the two depends on what else this machine is doing.
        verdicts = re.findall(r"^Request .*: (confirmed|diverged) ", shown, re.M)
        assert len(verdicts) == reruns
        level = ["reported", "verified", "replicated"][verdicts.count("confirmed")]
        assert level in re.search("^evidence.*", shown, re.M)[0]
    assert "under other protocols" in shown
