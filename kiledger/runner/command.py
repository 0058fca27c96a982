"""The operator's command as words. A slip that shows in it is caught here, or it would use up every open request."""

import re
import shlex
import shutil
from pathlib import Path

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_OPERATOR = re.compile(r"[|&;<>]+")
# Only these are known to open their script on this machine. `docker` or `ssh` would look for it elsewhere.
_INTERPRETER = re.compile(r"(?:python|pypy)[0-9.]*|(?:ba|da|z)?sh|node|perl|ruby|julia")
_SCRIPT = re.compile(r"[\w./~-]+\.(?:py|sh|js|pl|rb|jl)")


def split_command(command: str) -> list[str]:
    """Raises ValueError with the reason."""
    words = shlex.split(command)
    program, *arguments = words or [""]
    if not shutil.which(program):
        raise ValueError(f"{program!r} is not a program that can be run")
    if operator := _OPERATOR.search(_QUOTED.sub("", command)):
        raise ValueError(
            f"no shell runs this command, so {operator[0]} would be an argument; quote it, or use a script"
        )
    script = _script_among(arguments) if _INTERPRETER.fullmatch(Path(program).name) else None
    if script and not Path(script).exists() and not shutil.which(script):
        raise ValueError(f"the script {script!r} does not exist")
    return words


def _script_among(arguments: list[str]) -> str | None:
    """After an option, a word may be that option's value, so there only a script's extension tells."""
    first = next((word for word in arguments if not word.startswith(("-", "+"))), None)
    return first if first and (first == arguments[0] or _SCRIPT.fullmatch(first)) else None
