"""`kiledger audit`. On a file, it opens no socket and loads no network or database code."""

import sys
from collections.abc import Sequence
from typing import Any

import click
import msgspec
from click.core import ParameterSource

from cli import output
from cli.options import log_key_option, required_log_key, url_option
from cli.output import counted
from keys.note import VerifierKey
from kiledger.auditing import earlier_proof, replay_export
from ledger.errors import errors_within
from ledger.files.source import InputFile
from projections.verify.audit import AuditSummary, summarise
from projections.verify.earlier import EarlierProof

_LISTED = 50


@click.command()
@click.argument("file", required=False)
@url_option
@log_key_option
@click.option(
    "--against", multiple=True, metavar="FILE", help="A checkpoint, receipt, dossier or export that you kept earlier."
)
@output.json_option
def audit(file: str | None, url: str | None, log_key: str | None, against: tuple[str, ...]) -> None:
    """Replay a whole log: every signature, the tree and every rule. Names the first event at fault.

    With FILE, an export is checked offline. With --url, the server's export is checked, and then the levels,
    ranks, replication histories and tree hashes that it serves are compared with the replay.
    """
    if file is None and url is None:
        raise click.UsageError("Give an export FILE, or a server as --url URL.")
    if file and click.get_current_context().get_parameter_source("url") is ParameterSource.COMMANDLINE:
        raise click.UsageError("Give FILE or --url, not both. To hold a server to an export, use --against FILE.")
    key = required_log_key(log_key)
    earlier = [earlier_proof(name, key) for name in against]
    if file is None:
        _audit_server(url or "", key, earlier)
        return
    source = InputFile(file)
    with errors_within(source.name), output.progress("Auditing") as advance:
        replay, _ = replay_export(source, key, earlier, progress=advance)
    _show_audit(summarise(replay, key), earlier)


def _audit_server(url: str, key: VerifierKey, earlier: list[EarlierProof]) -> None:
    from kiledger.client.client import LedgerClient
    from kiledger.client.trust import state_folder
    from kiledger.watch.live_audit import audit_server

    with LedgerClient(url, log_key=key, state=state_folder()) as client:
        summary, mismatches = audit_server(client, earlier, output.progress)
    if not mismatches:
        _show_audit(summary, earlier, server=url)
        return
    output.result({"ok": False, **msgspec.to_builtins(summary), "mismatches": mismatches}, lambda: None)
    for each in mismatches[:_LISTED]:
        output.note(f"error: {each.where}: {each.why} [{each.code}]")
    output.note(f"The log is sound, but {url} contradicts it in {counted(len(mismatches), 'place')}.")
    sys.exit(1)


def _show_audit(summary: AuditSummary, earlier: Sequence[EarlierProof], server: str | None = None) -> None:
    def for_people() -> None:
        output.say(
            f"Audit passed: {summary.origin}, {counted(summary.size, 'event')}, the last at {summary.recorded_at}."
        )
        output.fields(
            [
                ("state digest", summary.state_digest),
                (
                    "runs",
                    ", ".join(f"{count:,} {level}" for level, count in summary.levels.items())
                    + f"; {summary.contested:,} contested",
                ),
                ("erased events", f"{summary.erased:,}"),
                (
                    "unanswered rerun requests",
                    f"{summary.unanswered_requests:,} ({summary.expired_requests:,} expired)",
                ),
                ("consistent with", ", ".join(each.name for each in earlier) or None),
                ("server", server and f"{server} gives the levels, ranks, histories and tree that the log does"),
            ]
        )
        output.say()
        output.table([">Events", "Type"], [(f"{count:,}", name) for name, count in summary.events.items()])

    extra: dict[str, Any] = {"mismatches": []} if server else {}
    output.result({"ok": True, **msgspec.to_builtins(summary), **extra}, for_people)
