"""The entry point. A command's module is imported only when it runs, so offline commands load no network code."""

import gc
import io
import os
import signal
import sys
import time
import warnings
from importlib import import_module
from typing import Final

import click

from cli.output import fail, file_error, note
from ledger.errors import LedgerError, Unreadable

# Each command's module and summary, under the headings that --help shows.
SECTIONS: Final = {
    "Read": {
        "runs": ("read", "Find runs by words, level, rank or hardware"),
        "show": ("read", "Show a run's measurement, evidence level and rank"),
        "history": ("read", "List every event that touched a run"),
        "rank": ("read", "Rank a run among those that measure the same thing"),
        "changes": ("read", "List changes of level, disputes, retractions and supersessions"),
    },
    "Take part": {
        "keygen": ("keys", "Make a signing key"),
        "attest": ("community", "Sign a reproduction or a note"),
        "report": ("community", "Report a problem with a run"),
        "withdraw": ("community", "Withdraw your own attestation"),
        "submit": ("govern", "Send events that were signed earlier"),
    },
    "Check": {
        "digest": ("digest", "Validate manifests and print their digests, offline"),
        "check-source": ("harness_files", "Recompute a run's figures from the file that it cites"),
        "certificate": ("fetch", "Fetch a signed proof of a run's level and rank"),
        "dossier": ("fetch", "Fetch the events that decide a run's level"),
        "receipt": ("fetch", "Fetch the proof that an event is in the log"),
        "cite": ("cite", "Write BibTeX, a table and proofs for the runs that a paper cites"),
        "verify": ("verify", "Check certificates, dossiers, receipts or a cited folder, offline"),
        "export": ("fetch", "Fetch the whole log"),
        "audit": ("verify", "Replay the whole log, and check a server's answers against it"),
        "mirror": ("mirror", "Keep a verified copy of a ledger, and optionally audit it"),
        "tables": ("fetch", "Write levels, ranks and histories as CSV"),
        "monitor": ("mirror", "Follow a log, and report changes and forks"),
    },
    "Maintain": {
        "ingest": ("ingest", "Sign manifests and append them to the ledger"),
        "artifact": ("artifacts", "Add, fetch and erase kernels' code and other files"),
        "rerun": ("reruns", "Plan, request, run, check and void controlled reruns"),
        "derive": ("harness_files", "Write a measurement under another protocol as a new run"),
        "correct": ("maintain", "Correct a manifest's title, authors or other metadata"),
        "retract": ("maintain", "Take a run out of the rankings"),
        "supersede": ("maintain", "Replace a run with another"),
        "reinstate": ("maintain", "Undo a retraction or supersession"),
        "reports": ("maintain", "List the reports, and who closed them"),
        "resolve": ("maintain", "Close a report"),
        "redact": ("maintain", "Erase a note or report, or all that one key filed"),
    },
    "Run kernels": {
        "probe": ("probe", "Describe this machine's GPU as an environment"),
        "isolate": ("kernels", "Run a command in a sandbox"),
        "adapter": ("kernels", "Answer a rerun job with a real harness and the referee"),
    },
    "Govern": {
        "key": ("keys", "Grant, vouch for, revoke and list keys"),
        "approve": ("govern", "Approve an event that needs several admins"),
        "upgrade": ("govern", "Move the ledger to a later policy"),
        "rekey": ("govern", "Replace the log key"),
    },
    "Operate": {
        "init": ("operate", "Create a ledger"),
        "serve": ("serve", "Serve a ledger, or the demo"),
        "seal": ("operate", "Sign the current level and rank of every run"),
        "rebuild": ("operate", "Check or repair the tables that are computed from the log"),
        "backup": ("backups", "Copy all of a ledger but its private keys"),
        "restore": ("backups", "Build a ledger from a backup or an export"),
        "migrate": ("operate", "Bring the database schema up to date"),
        "confirm-time": ("operate", "Confirm that a jump of this node's clock is right"),
        "publish": ("fetch", "Write the Merkle tree and the artifacts as static files"),
    },
}
_MODULES: Final = {name: module for section in SECTIONS.values() for name, (module, _) in section.items()}
_SIGPIPE: Final = 13  # Windows has no signal.SIGPIPE
_UNIX_ONLY_MODULES: Final = ("fcntl", "resource", "uvloop")
# `timeout` signals a command twice. A second signal this soon is ignored, so that it cannot interrupt the clean-up.
_REPEAT_S: Final = 2


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = import_module(f"cli.commands.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, section in SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(12), summary) for name, (_, summary) in section.items()])

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except LedgerError as error:
            fail(error)
        except KeyboardInterrupt:
            note("Interrupted. Events that were appended stay in the log, and it is safe to run the command again.")
            ctx.exit(128 + signal.SIGINT)
        except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(128 + _SIGPIPE)  # never 0, which would hide a failed check
        except OSError as cause:
            fail(file_error(cause))
        except ModuleNotFoundError as missing:
            if missing.name not in _UNIX_ONLY_MODULES:
                raise
            why = f"needs {missing.name}, which this system lacks; on Windows, run it under WSL"
            fail(Unreadable("UNSUPPORTED_PLATFORM", "this command", why))
        except UnicodeEncodeError:
            fail(Unreadable("NOT_TEXT", "an argument", "is not valid UTF-8"))


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="kernelindex-ledger")
def kiledger() -> None:
    """A signed, append-only ledger of GPU-kernel benchmark evidence.

    Exit codes: 0 done, 1 refused or failed verification, 2 wrong usage or unreadable input, 3 unreachable.
    """


def unwind_on_termination() -> None:
    """Make SIGTERM and SIGHUP act like Ctrl-C, so that temporary files are removed, and exit with 128 plus the signal.

    `serve` and `rerun work` install their own handlers later.
    """
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    owner, ignore_until = os.getpid(), 0.0

    def unwind(number: int, _: object) -> None:
        nonlocal ignore_until
        if os.getpid() != owner:  # a forked worker must die at once, or it would remove its parent's files
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        elif time.monotonic() >= ignore_until:
            ignore_until = time.monotonic() + _REPEAT_S
            sys.exit(128 + number)

    for number in numbers:
        if signal.getsignal(number) == signal.SIG_DFL:  # `nohup` asked for SIGHUP to be ignored
            signal.signal(number, unwind)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    gc.set_threshold(50_000)  # commands build many objects and few cycles
    warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
    unwind_on_termination()
    kiledger(prog_name="kiledger")
