"""`kiledger verify` and `audit`. On a file, they open no socket and load no network or database code."""

import sys
from collections.abc import Sequence
from typing import Any

import click
import msgspec
from click.core import ParameterSource

from cli import output
from cli.options import log_key_option, parse_log_key, url_option
from cli.output import counted
from cli.wording import describe_level, describe_standing, rerun_table
from keys.note import VerifierKey
from kiledger import offline
from ledger.errors import errors_within
from ledger.files.source import InputFile
from ledger.tlog.checkpoint import Checkpoint
from projections.verify.audit import AuditSummary, summarise
from projections.verify.dossier import VerifiedDossier
from projections.verify.earlier import EarlierProof
from projections.verify.files import read_earlier

_LISTED = 50


@click.command()
@click.argument("file")
@log_key_option
@output.json_option
def verify(file: str, log_key: str | None) -> None:
    """Check a dossier, a receipt or a checkpoint offline. For a dossier, recompute the run's level."""
    key = _required(log_key)
    verified = offline.verify(file, key)
    if isinstance(verified, Checkpoint):
        headline = f"Verified: {key.name} signed this checkpoint of {counted(verified.size, 'event')}."
        output.result({"ok": True, "kind": "checkpoint", "size": verified.size}, lambda: output.say(headline))
    elif isinstance(verified, VerifiedDossier):
        output.result(
            {"ok": True, "kind": "dossier", **msgspec.to_builtins(verified)}, lambda: _show_dossier(verified, key)
        )
    else:
        output.result(
            {"ok": True, "kind": "receipt", **msgspec.to_builtins(verified)}, lambda: _show_receipt(verified, key)
        )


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
    key = _required(log_key)
    earlier = [read_earlier(InputFile(name), key) for name in against]
    if file is None:
        _audit_server(url or "", key, earlier)
        return
    source = InputFile(file)
    with errors_within(source.name), output.progress("Auditing") as advance:
        replay, _ = offline.replay_export(source, key, earlier, progress=advance)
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


def _required(log_key: str | None) -> VerifierKey:
    if not log_key:
        raise click.UsageError(
            "Give the log's verifier key as --log-key KEY, from a source that you trust, or set KILEDGER_LOG_KEY."
        )
    return parse_log_key(log_key)


def _show_receipt(proved: offline.VerifiedReceipt, key: VerifierKey) -> None:
    output.say(f"Verified: this event is in the log of {key.name}, at index {proved.index} of {proved.size:,}.")
    output.fields(
        [
            *((name, getattr(proved, name)) for name in ("event", "type", "subject", "signer")),
            ("recorded", proved.recorded_at),
        ]
    )


def _show_dossier(verified: VerifiedDossier, key: VerifierKey) -> None:
    output.say(f"Verified: {verified.title}")
    output.fields(
        [
            ("run", verified.run),
            ("level", describe_level(verified.level, verified.contested)),
            *(("", f"- {reason.detail}") for reason in verified.reasons),
            ("standing", describe_standing(verified.standing)),
            (
                "checked",
                f"{counted(verified.events, 'event')} ({verified.erased} erased): inclusion, signature and authority",
            ),
            ("holds for", f"{key.name} at size {verified.size:,}, as of {verified.issued_at}"),
        ]
    )
    if verified.reruns:
        output.say()
        rerun_table(verified.reruns)
    output.say()
    output.say("Completeness, rank and facts about other runs rest on the log's word, which `audit --against` tests.")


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
