"""`kiledger isolate` and `adapter`, which a runner's harness starts."""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final

import click

from cli import output
from kiledger import adapters
from kiledger.runner.isolation import Isolation, Limits, run_isolated
from ledger.errors import TooLarge, Unavailable
from ledger.limits import MIB

_PASS_ON: Final = {"ignore_unknown_options": True, "allow_interspersed_args": False}
_DEFAULT: Final = Limits()


def _limit(name: str, default: int, what: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """A runner's operator sets it through its variable, which the harness inherits."""
    variable = f"KILEDGER_ISOLATE_{name.upper().replace('-', '_')}"
    shown: dict[str, Any] = {"show_default": True, "show_envvar": True, "help": what}
    return click.option(f"--{name}", type=click.IntRange(1), default=default, envvar=variable, **shown)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--read", multiple=True, type=click.Path(exists=True), help="A file or folder that it may read.")
@click.option(
    "--write", multiple=True, type=click.Path(exists=True, file_okay=False), help="A folder that it may write."
)
@click.option("--env", multiple=True, metavar="NAME", help="A variable that it gets.")
@click.option("--hide", multiple=True, type=click.Path(), help="Keep this from it, even within a named folder.")
@click.option(
    "--user", metavar="NAME", help="Use no sandbox, and run it as this user. That does not block the network."
)
@click.option("--mark", type=click.Path(path_type=Path), hidden=True)
@_limit("memory-mib", _DEFAULT.memory_bytes // MIB, "The most memory that it may use.")
@_limit("processes", _DEFAULT.processes, "The most processes and threads that it may have.")
@_limit("scratch-mib", _DEFAULT.scratch_bytes // MIB, "The most that it may write to each folder.")
@_limit("output-mib", _DEFAULT.output_bytes // MIB, "The most that it may print.")
@click.argument("command", nargs=-1, required=True)
def isolate(
    command: tuple[str, ...],
    read: tuple[str, ...],
    write: tuple[str, ...],
    env: tuple[str, ...],
    hide: tuple[str, ...],
    user: str | None,
    mark: Path | None,
    memory_mib: int,
    processes: int,
    scratch_mib: int,
    output_mib: int,
) -> None:
    """Run COMMAND under bubblewrap, where it sees the system's folders, its interpreter, the GPU and what you name.

    It sees no other file, variable, process or network, and nothing outlives it. /tmp is its scratch folder.
    The exit code is 75 if it could not be isolated. Otherwise it is the command's own, with 75 turned to 1.
    """
    readable, writable, hidden = ([Path(os.path.abspath(path)) for path in paths] for paths in (read, write, hide))  # noqa: PTH100
    limits = Limits(memory_mib * MIB, processes, scratch_mib * MIB, output_mib * MIB)
    if mark:
        mark.write_text("user" if user else "sandbox")
    try:
        code = run_isolated(command, Isolation(readable, writable, env, hidden, user, limits))
    except Unavailable as error:
        if mark:
            mark.unlink()
        output.note(f"error: {error}")
        sys.exit(os.EX_TEMPFAIL)
    except TooLarge as error:
        print(file=sys.stderr)  # the command may have stopped in the middle of a line
        output.fail(error)
    sys.exit(1 if code == os.EX_TEMPFAIL else code)


@click.command(context_settings=_PASS_ON)
@click.option(
    "--python", default=sys.executable, metavar="PROGRAM", help="The Python that has the harness and PyTorch."
)
@click.argument("name", type=click.Choice(adapters.NAMES))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def adapter(python: str, name: str, arguments: tuple[str, ...]) -> None:
    """Start one of the shipped adapters. Give this command to `rerun work --exec`, which appends the job.

    `kiledger adapter NAME --help` lists that adapter's own flags.
    """
    program = shutil.which(python)
    if program is None:
        output.note(f"error: --python: {python!r} is not a program that can be run")
        sys.exit(os.EX_TEMPFAIL)  # so that the mistake uses up no request
    os.execv(program, [program, str(adapters.FOLDER), name, *arguments])
