"""Following a page of the docs as a reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path

BASH = ["bash", "-euo", "pipefail", "-c"]


def code_blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def follow_script(script, folder, program=BASH, **variables):
    """All that it prints. It must succeed."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", **variables}
    done = subprocess.run(
        [*program, script], cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr
