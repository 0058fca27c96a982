"""`kiledger verify`. It opens no socket, and loads no network or database code.

`kiledger audit`. On a file, it opens no socket and loads no network or database code.
"""

import sys
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import click
import msgspec
from click.core import ParameterSource

from cli import output
from cli.options import auditor_option, log_key_option, quorum_option, required_log_key, url_option, witnesses_option
from cli.output import counted
from keys.encoding import to_base64
from keys.note import VerifierKey
from kiledger import verifying
from kiledger.arguments import is_file, load_auditors
from kiledger.auditing import audit_file, report_for
from ledger.files.source import InputFile
from ledger.times import describe_lead, now
from ledger.tlog.checkpoint import Checkpoint
from projections.verify.certificate import VerifiedCertificate
from projections.verify.summary import AuditSummary

if TYPE_CHECKING:
    from projections.verify.dossier import VerifiedDossier


@click.command()
@click.argument("file")
@log_key_option
@auditor_option
@quorum_option
@witnesses_option
@output.json_option
def verify(
    file: str, log_key: str | None, auditors: tuple[str, ...], quorum: int | None, witnesses: str | None
) -> None:
    """Check a certificate, a dossier, a receipt or a checkpoint offline. For a dossier, recompute the run's level.

    --auditor is for a certificate, and --witnesses for the others.
    """
    key, keys = required_log_key(log_key), load_auditors(auditors, quorum, "--auditor")
    verified, witnessed = verifying.verify_with_witnesses(file, key, keys, quorum, witnesses)
    members: dict[str, Any]
    if isinstance(verified, verifying.CheckpointOnly):
        members = {"kind": "checkpoint", "size": verified.size, "note": verified.note}
        show = partial(_show_checkpoint_only, verified, key)
    elif isinstance(verified, Checkpoint):
        members = {"kind": "checkpoint", "size": verified.size}
        show = partial(output.say, f"Verified: {key.name} signed this checkpoint of {counted(verified.size, 'event')}.")
    elif isinstance(verified, VerifiedCertificate):
        members, show = (
            {"kind": "certificate", **msgspec.to_builtins(verified)},
            partial(_show_certificate, verified, key),
        )
    elif isinstance(verified, verifying.VerifiedReceipt):
        members, show = {"kind": "receipt", **msgspec.to_builtins(verified)}, partial(_show_receipt, verified, key)
    else:
        members, show = {"kind": "dossier", **msgspec.to_builtins(verified)}, partial(_show_dossier, verified, key)
    cosigned = {"witnessed": witnessed} if witnessed else {}
    output.result({"ok": True, "inclusionChecked": not isinstance(verified, Checkpoint), **members, **cosigned}, show)
    if witnessed and witnessed.cosigned_at and not output.wants_json():
        output.say(f"The checkpoint is cosigned by {', '.join(witnessed.witnesses)}, as of {witnessed.cosigned_at}.")


def _show_certificate(found: VerifiedCertificate, key: VerifierKey) -> None:
    output.say(f"Verified: this is how the run stood at {found.recorded_at}. It may have changed since.")
    standing = ["RETRACTED"] * found.retracted + [f"SUPERSEDED by {found.superseded_by}"] * bool(found.superseded_by)
    output.fields(
        [
            ("run", found.run),
            ("status", found.status),
            ("value", None if found.value is None else f"{found.value} ({found.metric})"),
            ("level", f"{found.level}, contested" if found.contested else found.level),
            ("rank", "not ranked" if found.rank is None else f"{found.rank:,} of {found.cohort_size or 0:,}"),
            ("cohort", found.cohort),
            ("standing", ", ".join(standing) or None),
            ("sealed by", f"{key.name} at size {found.size:,}"),
            *(("audited by", auditor) for auditor in found.auditors),
        ]
    )
    if not found.auditors:
        output.say(
            "This is the log's word alone. Give --auditor VKEY to demand that someone replayed the log and agreed."
        )


def _show_checkpoint_only(checkpoint: verifying.CheckpointOnly, key: VerifierKey) -> None:
    output.say(
        f"Inclusion not checked. {key.name} signed this proof's checkpoint of {counted(checkpoint.size, 'event')}."
    )
    output.say(checkpoint.note)


def _show_receipt(proved: verifying.VerifiedReceipt, key: VerifierKey) -> None:
    output.say(f"Verified: this event is in the log of {key.name}, at index {proved.index} of {proved.size:,}.")
    output.fields(
        [
            *((name, getattr(proved, name)) for name in ("event", "type", "subject", "signer")),
            ("recorded", proved.recorded_at),
        ]
    )


def _show_dossier(verified: "VerifiedDossier", key: VerifierKey) -> None:
    from cli.wording import describe_level, describe_standing, rerun_table  # they load the policy

    is_past = verified.at < verified.size
    output.say(f"Verified{' for the PAST' * is_past}: {verified.title}")
    if is_past:
        output.say(
            f"It shows the run at size {verified.at:,}, of the {verified.size:,} events that the log had. "
            "The run may have been retracted or have fallen since."
        )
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
            ("holds for", f"{key.name} at size {verified.at:,}, as of {verified.as_of or verified.issued_at}"),
        ]
    )
    if verified.reruns:
        output.say()
        rerun_table(verified.reruns)
    output.say()
    output.say("Completeness, rank and facts about other runs rest on the log's word, which `audit --against` tests.")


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
