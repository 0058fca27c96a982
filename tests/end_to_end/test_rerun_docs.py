"""The rerun guide, followed as written."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.shared import ROOT

BLOCKS = re.findall(r"^```sh\n(.*?)^```$", (ROOT / "docs/reruns.md").read_text("utf-8"), re.S | re.M)


def test_the_walkthrough_and_then_another_protocol(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    for block, reruns in zip(BLOCKS, (2, 1), strict=True):
        done = subprocess.run(["bash", "-euc", block], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        # Which of the two depends on what else this machine is doing.
        verdicts = re.findall(r"^Request .*: (confirmed|diverged) ", done.stdout, re.M)
        assert len(verdicts) == reruns
        level = ["reported", "verified", "replicated"][verdicts.count("confirmed")]
        assert level in re.search("^evidence.*", done.stdout, re.M)[0]
    assert "under other protocols" in done.stdout
