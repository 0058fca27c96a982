"""An auditor has to read every module that a check loads, so these tests name the modules that each may load."""

import json
import subprocess
import sys

from tests.support.shared import ROOT

OURS = ("keys", "migrations", "ledger", "projections", "kiledger", "api", "cli")
LIST_MODULES = "import json, sys; print(json.dumps([n for n, m in sys.modules.items() if not hasattr(m, '__path__')]))"


def named(**modules_by_package):
    return {
        f"{package.replace('__', '.')}.{module}"
        for package, modules in modules_by_package.items()
        for module in modules.split()
    }


TREE_CHECKS = named(
    keys="ed25519 encoding errors note",
    ledger="canonical errors limits strict_json",
    ledger__tlog="checkpoint leaf merkle receipt tiles",
)
AUDIT = TREE_CHECKS | named(
    keys="dsse",
    ledger="durations processes shapes times",
    ledger__events="predicates statement",
    ledger__manifests="benchmarks comparison fields manifest operations serving software",
    ledger__tlog="export",
    projections="rows state",
    projections__rules="artifacts community evidence governance ingestion keyring policy ranking repeats reruns "
    "standing step verdicts",
    projections__verify="audit replay spilling",
)


def loaded_by(modules):
    """Our modules that a fresh process loads, without the packages that hold them."""
    command = [sys.executable, "-c", f"import {modules}; {LIST_MODULES}"]
    loaded = json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)
    assert set(loaded) >= set(modules.split(", "))
    return {name for name in loaded if name.split(".")[0] in OURS}


def test_an_offline_audit_loads_only_the_trust_core():
    assert loaded_by("projections.verify.audit") - AUDIT == set()


def test_the_tree_checkpoint_and_receipt_checks_know_no_manifest_or_event():
    assert loaded_by("ledger.tlog.receipt, ledger.tlog.tiles") - TREE_CHECKS == set()
