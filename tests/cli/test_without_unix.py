"""The offline commands, in a Python that has been stripped of what Windows lacks. No substitute for a run there."""

import os
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.support.commands import kiledger
from tests.support.shared import ROOT

pytestmark = pytest.mark.slow

# As sitecustomize, so that it reaches worker processes too. The standard library chose its POSIX parts already.
STRIP = """
import concurrent.futures.process, multiprocessing.popen_fork, multiprocessing.popen_spawn_posix, os, shutil, signal
import subprocess, sys

for name in "fcntl grp pwd pty readline resource syslog termios tty uvloop".split():
    sys.modules[name] = None
for name in set(dir(signal)) - set("SIGABRT SIGFPE SIGILL SIGINT SIGSEGV SIGTERM".split()):
    if name.startswith("SIG") and "_" not in name or name in ("alarm", "setitimer"):
        delattr(signal, name)
for name in "fork getuid geteuid killpg setsid sched_getaffinity statvfs O_DIRECTORY O_NOFOLLOW O_NONBLOCK".split():
    delattr(os, name)
"""


@pytest.fixture
def stripped(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(STRIP)
    return {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}


def test_the_offline_commands_work(stripped, sqlite_desk, tmp_path):
    run = sqlite_desk.run()
    kiledger("export", "-o", tmp_path / "log.zst", *sqlite_desk.flags)
    kiledger("dossier", run, "-o", tmp_path / "dossier.json", *sqlite_desk.flags)
    pin = ("--log-key", sqlite_desk.log_key)
    for command in (
        ("digest", ROOT / "examples/runs/sol-7003.json"),
        ("verify", tmp_path / "dossier.json", *pin),
        ("audit", tmp_path / "log.zst", "--against", tmp_path / "dossier.json", *pin),
    ):
        kiledger(*command, env=stripped, process=True)


def test_every_public_name_imports(stripped):
    subprocess.run([sys.executable, "-c", "from kiledger import *"], env=os.environ | stripped, check=True)


def test_another_command_says_why_it_cannot_run(stripped, tmp_path):
    done = kiledger("init", "--data", tmp_path / "data", "--origin", "a.example", env=stripped, process=True, code=2)
    assert "UNSUPPORTED_PLATFORM" in done.err


def test_uvloop_is_not_required_on_windows():
    listed = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    (uvloop,) = (each for each in listed if each.name == "uvloop")
    assert [uvloop.marker.evaluate({"sys_platform": each}) for each in ("linux", "win32")] == [True, False]
