"""What an auditor has to read stays short enough to read."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.shared import ROOT

OURS = ("keys", "migrations", "ledger", "projections", "kiledger", "api", "cli")
LIST_MODULES = "import json, sys; print(json.dumps({n: getattr(m, '__file__', None) for n, m in sys.modules.items()}))"


def lines_loaded_by(modules):
    """The length of each module of ours that a fresh process loads."""
    command = [sys.executable, "-c", f"import {modules}; {LIST_MODULES}"]
    files = json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)
    lines = {name: Path(file).read_bytes().count(b"\n") for name, file in files.items() if name.split(".")[0] in OURS}
    assert lines.keys() >= set(modules.split(", "))
    return lines


def test_an_offline_audit():
    lines = lines_loaded_by("projections.verify.audit")
    assert sum(lines.values()) <= 4000, lines


def test_the_tree_checkpoint_and_receipt_checks_know_no_manifest_or_event():
    lines = lines_loaded_by("ledger.tlog.receipt, ledger.tlog.tiles")
    assert sum(lines.values()) <= 900, lines
    assert [name for name in lines if name.startswith(("ledger.manifests", "ledger.events"))] == []
