"""Running `kiledger`."""

import json
import os
import subprocess
from contextlib import nullcontext
from dataclasses import dataclass

from click.testing import CliRunner

from cli.main import kiledger as command
from testbed.forked import forked_commands
from testbed.serving import KILEDGER


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def kiledger(*arguments, code=0, stdin=None, env=None, process=False, forked=False):
    """Run a command and check its exit code. A traceback always fails.

    It runs in this process, or with `process` in a new Python, or with `forked` in a fork of a preloaded one.
    A fork is much quicker to start, and will do unless the test is about imports, signals or Python's start-up.
    """
    arguments = [str(argument) for argument in arguments]
    if process or forked:
        with forked_commands() if forked else nullcontext() as folder:
            line = [*([folder / "kiledger"] if forked else KILEDGER), *arguments]
            environment = os.environ | (env or {})
            done = subprocess.run(line, input=stdin or b"", env=environment, capture_output=True, timeout=300)
        outcome = Outcome(done.returncode, done.stdout.decode(), done.stderr.decode())
    else:
        done = CliRunner().invoke(command, arguments, input=stdin, env=env, catch_exceptions=False)
        outcome = Outcome(done.exit_code, done.stdout, done.stderr)
    assert "Traceback" not in outcome.err, outcome.err
    assert outcome.code == code, f"exit {outcome.code}\n{outcome.out}\n{outcome.err}"
    return outcome
