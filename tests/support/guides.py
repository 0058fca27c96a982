"""Following a page of the docs as a reader would."""

import os
import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

from testbed.forked import forked_commands

BASH = ["bash", "-euo", "pipefail", "-c"]


def code_blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def follow_script(script, folder, program=BASH, *, forked=False, **variables):
    """Run a script, which must succeed, and return all that it prints.

    With `forked`, each `kiledger` command in it is a fork of a preloaded process, which saves a second or more.
    """
    with forked_commands() if forked else nullcontext() as launcher:
        path = [*([launcher] if launcher else []), Path(sys.executable).parent, os.environ["PATH"]]
        environment = os.environ | {"PATH": os.pathsep.join(map(str, path)), **variables}
        done = subprocess.run(
            [*program, script], cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr
