"""`kiledger isolate` with the real bubblewrap, as root and as an ordinary user, and its fallback to another user."""

import os
import pwd
import socket
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import psutil
import pytest

from testbed.serving import KILEDGER
from tests.support.isolation import needs_root, needs_sandbox

# Our interpreter may lie where nobody else can read it, so the user changes once everything is imported.
AS_NOBODY = """
import os, pwd, sys, encodings.utf_8_sig, cli.commands.kernels, cli.main
user = pwd.getpwnam("nobody")
os.setgroups([]), os.setgid(user.pw_gid), os.setuid(user.pw_uid)
sys.executable = "/bin/sh"
cli.main.main()
"""


@pytest.fixture
def folder():
    """Open to all, so that only isolation can keep a command out."""
    with tempfile.TemporaryDirectory() as name:
        for each in ("checkout", "scratch", "home", "checkout/spool"):
            Path(name, each).mkdir()
        for each in ("checkout/code", "checkout/runner.key", "checkout/spool/job.json", "home/diary"):
            Path(name, each).write_text(f"text of {each}")
        subprocess.run(["chmod", "-R", "a+rwX", name], check=True)
        yield Path(name)


def run(*arguments, launcher=KILEDGER, **variables):
    command = [*launcher, "isolate", *map(str, arguments)]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=120)


@pytest.fixture(params=["as this user", pytest.param("as nobody", marks=needs_root)])
def launcher(request):
    return [sys.executable, "-c", AS_NOBODY] if request.param == "as nobody" else KILEDGER


def daemon():
    """A shell command that leaves a process in a session of its own, and a function that finds it."""
    seconds = f"600.{uuid.uuid4().int % 10**9}"

    def alive():
        return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", seconds]]

    return f"(setsid sleep {seconds} &); until pgrep -xf 'sleep {seconds}' >/dev/null; do :; done", alive


@needs_sandbox
def test_a_command_sees_only_what_is_named_and_leaves_nothing_behind(folder, launcher):
    start, alive = daemon()
    with socket.create_server(("127.0.0.1", 0)) as server:
        attempts = {
            "code": f"cat {folder}/checkout/code",
            "scratch": f"touch {folder}/scratch/made /tmp/made /dev/shm/made",
            "named variable": 'test "$NAMED" = given',
            "key": f"grep text {folder}/checkout/runner.key",
            "spool": f"cat {folder}/checkout/spool/job.json",
            "home": f"cat {folder}/home/diary",
            "checkout": f"touch {folder}/checkout/code",
            "remount": f"unshare -rm mount -o remount,rw,bind {folder}/checkout",
            "root": "touch /made",
            "dev": "touch /dev/made",
            "variables": "cat /proc/*/environ | grep -a hunter2",
            "processes": f"test -d /proc/{os.getpid()}",
            "network": f"bash -c 'exec 3<>/dev/tcp/127.0.0.1/{server.getsockname()[1]}'",
        }
        script = "".join(f"if ({each}) >/dev/null 2>&1; then echo {name}; fi\n" for name, each in attempts.items())
        flags = ["--read", folder / "checkout", "--write", folder / "scratch", "--env", "NAMED"]
        flags += ["--hide", folder / "checkout/runner.key", "--hide", folder / "checkout/spool"]
        variables = {"NAMED": "given", "SECRET": "hunter2", "HOME": str(folder / "home")}
        done = run(*flags, "--", "sh", "-c", script + start, launcher=launcher, **variables)
        for name in ("key", "spool", "home", "checkout", "processes", "network"):  # each works without isolation
            subprocess.run(["sh", "-c", attempts[name]], check=True, stdout=subprocess.DEVNULL)
    assert (done.returncode, done.stdout.splitlines()) == (0, ["code", "scratch", "named variable"]), done.stderr
    assert (folder / "scratch/made").exists() and not alive()


@needs_sandbox
def test_a_command_has_its_own_interpreter_and_a_compiler():
    build = "import msgspec, os; os.system('echo \"int main(){return 7;}\" | cc -xc - && ./a.out; echo $?')"
    assert run("--", sys.executable, "-c", build).stdout == "7\n"


@needs_sandbox
@pytest.mark.parametrize(("script", "code"), [("exit 1", 1), ("exit 9", 9), ("exit 75", 1), ("kill -9 $$", 137)])
def test_the_exit_code_is_the_commands_but_never_75(script, code):
    assert run("sh", "-c", script).returncode == code


def test_it_exits_with_75_if_it_cannot_isolate(folder):
    touch = ["--write", folder, "--", "/bin/touch", folder / "ran"]
    (folder / "bwrap").write_text("#!/bin/sh\necho bwrap: No permissions to create new namespace >&2; exit 1\n")
    (folder / "bwrap").chmod(0o755)
    for flags, path, said in (
        ([], "/nowhere", "needs bubblewrap"),
        ([], str(folder), "could not start the command"),
        (["--user", "no-such-user"], os.defpath, "there is no user"),
        (["--user", "root"], os.defpath, "needs another user"),
    ):
        done = run("--mark", folder / "mark", *flags, *touch, PATH=path)
        assert (done.returncode, said in done.stderr) == (75, True), done.stderr
    assert not (folder / "ran").exists() and not (folder / "mark").exists()


@needs_sandbox
@pytest.mark.parametrize(
    ("limit", "script", "said"),
    [
        ("--output-mib=1", "yes", "printed more than 1 MiB"),
        ("--processes=20", "for n in $(seq 40); do sleep 60 & done; wait", "more than 20 processes"),
        ("--memory-mib=30", "(head -c 60M /dev/zero; sleep 60) | tail", "more than 30 MiB of memory"),
        ("--scratch-mib=1", "head -c 2M /dev/zero > big; sleep 60", "wrote more than 1 MiB"),
        ("--scratch-mib=1", "head -c 2M /dev/zero > /tmp/big", "No space left"),
    ],
)
def test_a_command_that_passes_a_limit_is_stopped(folder, limit, script, said):
    done = run(limit, "--write", folder / "scratch", "sh", "-c", script)
    assert done.returncode == 1 and said in done.stderr and len(done.stdout) <= 2**20


@needs_root
def test_as_another_user_a_command_is_kept_from_files_and_variables(folder):
    key, checkout, (start, alive) = folder / "checkout/runner.key", folder / "checkout", daemon()
    flags = ["--user", "nobody", "--hide", key, "--read", checkout, "--write", folder / "scratch"]
    script = f"id -u; cat {key}; echo $SECRET; touch made; {start}"
    for said, mend in (("can read", lambda: key.chmod(0o600)), ("can change", lambda: checkout.chmod(0o755))):
        refused = run(*flags, "sh", "-c", script)
        assert (refused.returncode, refused.stdout, said in refused.stderr) == (75, "", True)
        mend()
    (folder / "scratch").chmod(0o700)
    done = run(*flags, "sh", "-c", script, SECRET="hunter2")
    assert (done.returncode, done.stdout.split()) == (0, [str(pwd.getpwnam("nobody").pw_uid)])
    assert (folder / "scratch/made").exists() and (folder / "scratch").stat().st_uid == 0 and not alive()
