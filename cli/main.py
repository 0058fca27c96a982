"""The entry point. A command's module is imported only when it runs, so offline commands load no network code."""

import gc
import io
import os
import signal
import sys
import warnings
from importlib import import_module
from typing import Final

import click

from cli.output import fail, note
from cli.signals import unwind_on_termination
from ledger.errors import LedgerError, Unreadable

# Name: (module, summary), under the headings that --help shows.
SECTIONS: Final = {
    "Read": {
        "runs": ("listing", "Find runs by words, level, rank or hardware"),
        "show": ("reading", "Show a run's measurement, evidence level and rank"),
        "history": ("reading", "List every event that touched a run"),
        "rank": ("reading", "Show the ranking of a run's cohort"),
        "changes": ("listing", "List the changes in levels and standing"),
    },
    "Take part": {
        "keygen": ("keyring", "Make a signing key"),
        "attest": ("community", "Sign a reproduction or a note"),
        "report": ("community", "Report a problem with a run"),
        "withdraw": ("community", "Withdraw your own attestation"),
        "submit": ("submitting", "Send events that were signed earlier"),
    },
    "Check": {
        "digest": ("digest", "Validate manifests and print their digests, offline"),
        "check-source": ("sources", "Recompute a run's figures from the file that it cites"),
        "certificate": ("fetching", "Fetch a run's level and rank, under an auditor's seal"),
        "dossier": ("fetching", "Fetch the events behind a run's level"),
        "receipt": ("fetching", "Fetch the proof that an event is in the log"),
        "verify": ("verifying", "Check a certificate, a dossier or a receipt, offline"),
        "export": ("fetching", "Fetch the whole log"),
        "audit": ("auditing", "Replay the whole log, and hold a server to it"),
        "mirror": ("mirroring", "Keep a verified copy of a ledger, and sign its seals"),
        "tables": ("listing", "Write levels, ranks and histories as CSV"),
        "monitor": ("monitoring", "Follow a log, and report changes and forks"),
    },
    "Maintain": {
        "ingest": ("ingest", "Sign manifests into the ledger"),
        "rerun": ("reruns", "Request, run, check and list controlled reruns"),
        "derive": ("deriving", "Write a measurement under another protocol as a new run"),
        "correct": ("correcting", "Correct a manifest's title, authors or other metadata"),
        "retract": ("maintenance", "Take a run out of the rankings"),
        "supersede": ("maintenance", "Replace a run with another"),
        "reinstate": ("maintenance", "Undo a retraction or supersession"),
        "reports": ("listing", "List the reports, and who closed them"),
        "resolve": ("maintenance", "Close a report"),
        "redact": ("maintenance", "Erase a note or report, or all of one key's"),
    },
    "Govern": {
        "key": ("keyring", "Grant, vouch for, revoke and list keys"),
        "approve": ("governing", "Approve another admin's guarded act"),
        "upgrade": ("governing", "Move the ledger to policy v2"),
        "rekey": ("governing", "Replace the log key"),
    },
    "Operate": {
        "init": ("operating", "Create a ledger"),
        "serve": ("serving", "Serve a ledger, or the demo"),
        "seal": ("operating", "Seal all runs' results now"),
        "rebuild": ("operating", "Check or repair the projections against the log"),
        "restore": ("operating", "Build a ledger from an export"),
        "migrate": ("operating", "Bring the database schema up to date"),
        "confirm-time": ("timekeeping", "Confirm a leap of this node's clock"),
        "publish": ("fetching", "Write the tree as static files"),
    },
}
_MODULES: Final = {name: module for section in SECTIONS.values() for name, (module, _) in section.items()}
_SIGPIPE: Final = 13  # `signal` lacks it on Windows
_UNIX_ONLY_MODULES: Final = ("fcntl", "resource", "uvloop")


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(
            import_module(f"cli.commands.{_MODULES[cmd_name]}"), cmd_name.replace("-", "_")
        )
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
            note("Interrupted. What was appended stays, and running the command again is safe.")
            ctx.exit(128 + signal.SIGINT)
        except BrokenPipeError:  # piped into `head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(128 + _SIGPIPE)  # never 0, which would hide a failed check
        except OSError as cause:
            fail(Unreadable("FILE_ERROR", str(cause.filename or "file"), cause.strerror or str(cause)))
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


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    gc.set_threshold(50_000)  # commands build many objects and few cycles
    warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
    unwind_on_termination()
    kiledger(prog_name="kiledger")
