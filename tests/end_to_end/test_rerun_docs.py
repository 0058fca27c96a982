"""The rerun guide, followed as written. Stand-ins take the place of the harnesses that need a GPU."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.harness_files import PROBLEM, kernelbench_run, lines, suite_run, suite_traces, timings
from tests.support.shared import ROOT

BLOCKS = re.findall(r"^```(?:sh|python)\n(.*?)^```$", (ROOT / "docs/reruns.md").read_text("utf-8"), re.S | re.M)
WALKTHROUGH, SOL_WRAPPER, KERNELBENCH_WRAPPER = BLOCKS


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]]))


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def answer_with(wrapper, desk, run):
    runner = desk.runner()
    desk.request(run, runner)
    write("wrapper.py", wrapper)
    write("environment.json", json.dumps(m.ENVIRONMENT.document))
    flags = ["--exec", shlex.join([sys.executable, "wrapper.py"]), "--environment", "environment.json", "--once"]
    kiledger("rerun", "work", *flags, "--key", desk.key_file(runner), *desk.flags)
    return desk.reruns(run)[0].verdict


def test_the_walkthrough():
    Path("examples").symlink_to(ROOT / "examples")
    done = subprocess.run(["bash", "-euc", WALKTHROUGH], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    verdicts = re.findall(r"^Request .*: (confirmed|diverged) ", done.stdout, re.M)
    assert len(verdicts) == 2
    assert ["reported", "verified", "replicated"][verdicts.count("confirmed")] in re.search("evidence.*", done.stdout)[
        0
    ]


def test_the_sol_execbench_wrapper(sqlite_desk):
    run, _ = map(sqlite_desk.ingest, suite_run())
    write("data/SOL-ExecBench/benchmark/L1/softmax/traces", lines(suite_traces()))
    write(f"solutions/{m.IMPLEMENTATION.digest[7:]}.json", "{}")
    write("sol-execbench", '#!/bin/sh\ntest -f "$3" && cp "$1/traces" "$6"\n')
    Path("sol-execbench").chmod(0o755)
    assert answer_with(SOL_WRAPPER, sqlite_desk, run) == "confirmed"


def test_the_kernelbench_wrapper(sqlite_desk):
    write(f"KernelBench/level1/{PROBLEM}", repr(timings(3.71)))
    stand_in = (
        "import ast\ndef measure_program_time(ref_arch_name, ref_arch_src): return ast.literal_eval(ref_arch_src)"
    )
    write("scripts/generate_baseline_time.py", stand_in)
    assert answer_with(KERNELBENCH_WRAPPER, sqlite_desk, sqlite_desk.ingest(kernelbench_run())) == "confirmed"
