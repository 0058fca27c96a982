"""`kiledger audit`. On a file, it opens no socket and loads no network or database code."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click
import msgspec
from click.core import ParameterSource

from cli import output
from cli.options import log_key_option, required_log_key, url_option
from cli.output import counted
from keys.encoding import to_base64
from keys.note import VerifierKey
from kiledger.arguments import is_file
from kiledger.auditing import audit_file, report_for
from ledger.clocks import describe_lead
from ledger.files.source import InputFile
from ledger.times import now
from projections.verify.summary import AuditSummary

if TYPE_CHECKING:
    from kiledger.report.page import Report

_LISTED = 50


@click.command()
@click.argument("file", required=False)
@url_option
@log_key_option
@click.option(
    "--against",
    multiple=True,
    metavar="FILE",
    help="A checkpoint, receipt, dossier, certificate, seal or export that you kept earlier. May be repeated.",
)
@click.option("--exhaustive", is_flag=True, help="With --url, ask every question that is otherwise sampled.")
@click.option("--report", metavar="FILE", help="Also write the findings as one HTML page.")
@click.option(
    "--run", "runs", multiple=True, metavar="RUN", help="Give this run's level, rank and history in the report."
)
@output.json_option
def audit(
    file: str | None,
    url: str | None,
    log_key: str | None,
    against: tuple[str, ...],
    exhaustive: bool,
    report: str | None,
    runs: tuple[str, ...],
) -> None:
    """Replay a whole log: every signature, the tree and every rule. Names the first event at fault.

    With FILE, an export is checked offline. With --url, the server's export is checked, and then its answers on
    every read route are compared with those that the replay gives. Questions too many to ask are sampled at random.
    """
    if file is None and url is None:
        raise click.UsageError("Give an export FILE, or a server as --url URL.")
    if file and click.get_current_context().get_parameter_source("url") is ParameterSource.COMMANDLINE:
        raise click.UsageError("Give FILE or --url, not both. To hold a server to an export, use --against FILE.")
    if file and exhaustive:
        raise click.UsageError("--exhaustive is for --url. The audit of a FILE samples nothing.")
    if runs and not report:
        raise click.UsageError("--run needs --report FILE.")
    key = required_log_key(log_key)
    page = report_for(report, key, file or url or "", against, [_run_name(name) for name in runs])
    if file is None:
        _audit_server(url or "", key, against, page, exhaustive=exhaustive)
        return
    with output.progress("Auditing") as advance:
        summary = audit_file(InputFile(file), key, against, page, progress=advance)
    _show_audit(summary, against)


def _run_name(name: str) -> str:
    """A file gives its run's digest. Other names are looked up as the log is replayed."""
    if not is_file(name):
        return name
    from cli.naming import run_digest

    return run_digest(name, None)


def _audit_server(
    url: str, key: VerifierKey, against: Sequence[str], report: "Report | None", *, exhaustive: bool
) -> None:
    from kiledger.client.client import LedgerClient
    from kiledger.client.trust import state_folder
    from kiledger.watch.live_audit import audit_server

    with LedgerClient(url, log_key=key, state=state_folder()) as client:
        summary, mismatches = audit_server(client, against, output.progress, exhaustive=exhaustive, report=report)
    if not mismatches:
        _show_audit(summary, against, server=url)
        return
    warnings = _warn_of_lead(summary)
    output.result({"ok": False, **msgspec.to_builtins(summary), "mismatches": mismatches, **warnings}, lambda: None)
    for each in mismatches[:_LISTED]:
        output.note(f"error: {each.where}: {each.why} [{each.code}]")
    output.note(f"The log is sound, but {url} contradicts it in {counted(len(mismatches), 'place')}.")
    sys.exit(1)


def _show_audit(summary: AuditSummary, against: Sequence[str], server: str | None = None) -> None:
    def for_people() -> None:
        output.say(
            f"Audit passed: {summary.origin}, {counted(summary.size, 'event')}, the last at {summary.recorded_at}."
        )
        output.fields(
            [
                ("state digest", summary.state_digest),
                ("results root", to_base64(summary.results_root)),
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
                ("consistent with", ", ".join(against) or None),
                ("server", server and f"{server} gives the levels, ranks, histories and tree that the log does"),
            ]
        )
        output.say()
        output.table([">Events", "Type"], [(f"{count:,}", name) for name, count in summary.events.items()])

    extra: dict[str, Any] = {"mismatches": []} if server else {}
    output.result({"ok": True, **msgspec.to_builtins(summary), **extra, **_warn_of_lead(summary)}, for_people)


def _warn_of_lead(summary: AuditSummary) -> dict[str, list[str]]:
    """Say so if the ledger's time is ahead of this machine's. Gives the members that this adds to the JSON."""
    lead = describe_lead(summary.recorded_at, now())
    if lead is None:
        return {}
    output.note(f"warning: {lead}")
    return {"warnings": [lead]}
