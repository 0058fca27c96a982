"""Running `kiledger`."""

import json
import os
import subprocess
from dataclasses import dataclass

from click.testing import CliRunner

from cli.main import kiledger as command
from testbed.serving import KILEDGER


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def kiledger(*arguments, code=0, stdin=None, env=None, process=False):
    """Run a command, in this process unless `process`, and hold it to its exit code. A traceback always fails."""
    arguments = [str(argument) for argument in arguments]
    if process:
        done = subprocess.run(
            [*KILEDGER, *arguments], input=stdin or b"", env=os.environ | (env or {}), capture_output=True, timeout=300
        )
        outcome = Outcome(done.returncode, done.stdout.decode(), done.stderr.decode())
    else:
        done = CliRunner().invoke(command, arguments, input=stdin, env=env, catch_exceptions=False)
        outcome = Outcome(done.exit_code, done.stdout, done.stderr)
    assert "Traceback" not in outcome.err, outcome.err
    assert outcome.code == code, f"exit {outcome.code}\n{outcome.out}\n{outcome.err}"
    return outcome
