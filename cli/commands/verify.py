"""The commands that check a log's claims: `verify` and `audit`.

Given a file, they open no socket and load no network or database code. A certificate is checked without loading the
rules either. That is why several imports here are inside functions.
"""

import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click
import msgspec

from cli import output
from cli.options import (
    auditor_option,
    log_key_option,
    patience_option,
    quorum_option,
    required_log_key,
    span,
    typed_among,
    url_option,
    witnesses_option,
)
from cli.output import counted
from keys.encoding import to_base64
from keys.note import VerifierKey
from kiledger import verifying
from kiledger.arguments import is_file, load_auditors, load_witnesses
from ledger.errors import LedgerError
from ledger.files.source import InputFile
from ledger.times import describe_lead, now
from ledger.tlog.checkpoint import Checkpoint
from ledger.witnesses.policy import Witnessed
from projections.verify.certificate import VerifiedCertificate

if TYPE_CHECKING:
    from kiledger.citations.checking import VerifiedCitations
    from kiledger.report.page import Report
    from projections.verify.dossier import VerifiedDossier
    from projections.verify.summary import AuditSummary, Coverage

_LISTED = 50
_UNAUDITED = "This is the log's word alone. To require that an auditor checked it, give --auditor VKEY."


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE|DIR...")
@log_key_option
@auditor_option
@quorum_option
@witnesses_option
@click.option("--max-age", type=span, metavar="SPAN", help="Refuse a proof that is older than this, such as 7d.")
@output.json_option
def verify(
    files: tuple[str, ...],
    log_key: str | None,
    auditors: tuple[str, ...],
    quorum: int | None,
    witnesses: str | None,
    max_age: timedelta | None,
) -> None:
    """Check certificates, dossiers, receipts, checkpoints, or folders that `cite` wrote, offline.

    For a dossier, it recomputes the run's level. --auditor applies only to certificates, and --witnesses only to the
    other kinds; a folder takes both. Each of several files is checked as if it were given alone.
    """
    key, keys = required_log_key(log_key), load_auditors(auditors, quorum, "--auditor")
    policy = None if witnesses is None else load_witnesses(witnesses)

    def check(file: str) -> dict[str, Any]:
        return _describe(*verifying.verify_with_witnesses(file, key, keys, quorum, policy, max_age), key)

    if files[1:]:
        _verify_each(files, check)
    else:
        output.result(check(files[0]), lambda: None)


def _verify_each(files: Sequence[str], check: Callable[[str], dict[str, Any]]) -> None:
    """A failure does not stop the rest, so that one run of the command names every bad file."""
    items, errors = [], []
    for file in files:
        if not output.wants_json():
            output.say(f"{file}:")
        try:
            items.append({"file": file, **check(file)})
        except (LedgerError, OSError) as cause:
            errors.append(error := output.file_error(cause) if isinstance(cause, OSError) else cause)
            output.show_error(error)
            items.append({"file": file, **output.failure(error)})
        if not output.wants_json():
            output.say()
    verdict = f"{len(errors):,} of {len(files):,} FAILED." if errors else f"All {len(files):,} hold."
    output.result({"ok": not errors, "items": items}, verdict)
    if errors:  # a proof that fails (1) matters more than a file that cannot be read (2)
        sys.exit(min(map(output.exit_code, errors)))


def _describe(verified: "verifying.Verified", witnessed: Witnessed | None, key: VerifierKey) -> dict[str, Any]:
    """Return the JSON of a proof that holds. Without --json, also say it in words."""
    # By name, since importing the last two types would load the rules.
    kinds: dict[str, tuple[str, Callable[[Any, VerifierKey], None]]] = {
        "Checkpoint": ("checkpoint", _show_checkpoint),
        "CheckpointOnly": ("checkpoint", _show_checkpoint),
        "VerifiedReceipt": ("receipt", _show_receipt),
        "VerifiedCertificate": ("certificate", _show_certificate),
        "VerifiedDossier": ("dossier", _show_dossier),
        "VerifiedCitations": ("citations", _show_citations),
    }
    kind, show = kinds[type(verified).__name__]
    if not output.wants_json():
        show(verified, key)
        if witnessed and witnessed.cosigned_at:
            output.say(
                f"The checkpoint is cosigned by {', '.join(witnessed.witnesses)}, as of {witnessed.cosigned_at}."
            )
    members = {"size": verified.size} if kind == "checkpoint" else msgspec.to_builtins(verified)
    members |= {"note": verified.note} if isinstance(verified, verifying.CheckpointOnly) else {}
    members |= {"witnessed": witnessed} if witnessed else {}
    return {"ok": True, "inclusionChecked": kind != "checkpoint", "kind": kind, **members}


def _opening(level: str, *doubts: object) -> str:
    """`verified` is also a level, so the word opens only the proof of a run that has earned it."""
    return "Verified" if level in ("verified", "replicated") and not any(doubts) else "The proof holds"


def _show_citations(found: "VerifiedCitations", key: VerifierKey) -> None:
    from cli.wording import cited_table

    runs = counted(len(found.runs), "run")
    output.say(f"The proofs of {runs} hold, and results.csv and references.bib say what they prove.")
    output.fields(
        [
            ("as of", f"{found.recorded_at}. The runs may have changed since."),
            ("sealed by", f"{key.name} at size {found.size:,}"),
            *(("audited by", auditor) for auditor in found.auditors),
            ("cosigned by", ", ".join(found.witnesses) or None),
            ("links to", found.link and f"{found.link}, an address that no proof covers"),
        ]
    )
    output.say()
    cited_table(found.runs)
    output.say()
    if found.auditors:
        output.say("Titles, authors and sources rest on the log's word. `kiledger audit --against FILE` checks them.")
    else:
        output.say(_UNAUDITED)


def _show_certificate(found: VerifiedCertificate, key: VerifierKey) -> None:
    opening = _opening(found.level, found.contested, found.retracted, found.superseded_by)
    output.say(f"{opening}: this is how the run stood at {found.recorded_at}. It may have changed since.")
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
        output.say(_UNAUDITED)


def _show_checkpoint(checkpoint: Checkpoint, key: VerifierKey) -> None:
    events = counted(checkpoint.size, "event")
    if isinstance(checkpoint, verifying.CheckpointOnly):
        output.say(f"Inclusion not checked. {key.name} signed this proof's checkpoint of {events}.")
        output.say(checkpoint.note)
    else:
        output.say(f"Verified: {key.name} signed this checkpoint of {events}.")


def _show_receipt(proved: verifying.VerifiedReceipt, key: VerifierKey) -> None:
    output.say(f"Verified: this event is in the log of {key.name}, at index {proved.index} of {proved.size:,}.")
    facts = [(name, getattr(proved, name)) for name in ("event", "type", "subject", "signer")]
    output.fields([*facts, ("recorded", proved.recorded_at)])


def _show_dossier(verified: "VerifiedDossier", key: VerifierKey) -> None:
    from cli.wording import describe_level, describe_standing, rerun_table
    from projections.replications import referee_caveat

    is_past, events = verified.at < verified.size, counted(verified.events, "event")
    opening = _opening(verified.level, verified.contested, describe_standing(verified.standing))
    output.say(f"{opening}{' for the PAST' * is_past}: {verified.title}")
    if is_past:
        output.say(
            f"It shows the run at size {verified.at:,}, of the {verified.size:,} events that the log had. "
            "The run may have been retracted since, or its level may have fallen."
        )
    output.fields(
        [
            ("run", verified.run),
            ("level", describe_level(verified.level, verified.contested, referee_caveat(verified.reruns))),
            *(("", f"- {reason.detail}") for reason in verified.reasons),
            ("standing", describe_standing(verified.standing)),
            ("checked", f"{events} ({verified.erased} erased): inclusion, signature and authority"),
            ("holds for", f"{key.name} at size {verified.at:,}"),
            ("proved up to", f"{verified.recorded_at}, the time of its newest event"),
            ("log's word", f"nothing more happened to it until {verified.as_of if is_past else verified.issued_at}"),
        ]
    )
    if verified.reruns:
        output.say()
        rerun_table(verified.reruns)
    output.say()
    output.say("The rank, facts about other runs, and the claim that no event is missing all rest on the log's word.")
    output.say("`kiledger audit --against FILE` checks them.")


@click.command()
@click.argument("file", required=False)
@url_option
@log_key_option
@click.option(
    "--against",
    multiple=True,
    metavar="FILE",
    help="A checkpoint, receipt, dossier, certificate, seal or export that you kept earlier. Repeatable.",
)
@click.option("--exhaustive", is_flag=True, help="With --url: check all of the server's answers, not a sample.")
@click.option("--report", metavar="FILE", help="Also write the findings as one HTML page.")
@click.option("--run", "runs", multiple=True, metavar="RUN", help="Add this run's level and history to the report.")
@patience_option
@output.json_option
def audit(
    file: str | None,
    url: str | None,
    log_key: str | None,
    against: tuple[str, ...],
    exhaustive: bool,
    report: str | None,
    runs: tuple[str, ...],
    retry_for: float,
) -> None:
    """Replay a whole log, checking every signature, the tree and every rule. An error names the first bad event.

    With FILE, an export is checked offline. With --url, the server's export is checked, and then its answers on
    every read route are compared with those that the replay gives. Where there are too many, a random sample is.
    """
    from kiledger.auditing import audit_file, report_for

    if file is None and url is None:
        raise click.UsageError("Give an export FILE, or a server as --url URL.")
    if file and typed_among("url"):
        raise click.UsageError("Give FILE or --url, not both. To check a server against an export, use --against FILE.")
    if file and exhaustive:
        raise click.UsageError("--exhaustive applies only to --url. The audit of a FILE always checks everything.")
    if runs and not report:
        raise click.UsageError("--run needs --report FILE.")
    key = required_log_key(log_key or (_pinned_key(url) if url and file is None else None))
    page = report_for(report, key, file or url or "", against, [_run_name(name) for name in runs])
    if file is None:
        _audit_server(url or "", key, against, page, exhaustive=exhaustive, patience_s=retry_for)
        return
    with output.progress("Auditing") as advance:
        summary = audit_file(InputFile(file), key, against, page, progress=advance)
    _show_audit(summary, against)


def _pinned_key(url: str) -> str | None:
    """The key that an earlier command pinned for this server. An audit never pins one on the server's word."""
    from kiledger.client.trust import Trust, state_folder

    if key := Trust(state_folder(), url.rstrip("/")).pinned():
        output.note(f"Auditing under the key that is pinned for {url}: {key}")
    return str(key) if key else None


def _run_name(name: str) -> str:
    """If the name is a file, return its run's digest. Other names are looked up while the log is replayed."""
    if not is_file(name):
        return name
    from kiledger.names import run_digest

    return run_digest(name, None)


def _audit_server(
    url: str, key: VerifierKey, against: Sequence[str], report: "Report | None", *, exhaustive: bool, patience_s: float
) -> None:
    from kiledger.client.client import LedgerClient
    from kiledger.client.trust import state_folder
    from kiledger.watch.live_audit import audit_server

    with LedgerClient(url, log_key=key, state=state_folder(), patience_s=patience_s) as client:
        summary, mismatches = audit_server(client, against, output.progress, exhaustive=exhaustive, report=report)
    if not mismatches:
        _show_audit(summary, against, server=url)
        return
    warnings = _warn(summary)
    output.result({"ok": False, **msgspec.to_builtins(summary), "mismatches": mismatches, **warnings}, lambda: None)
    for each in mismatches[:_LISTED]:
        output.note(f"error: {each.where}: {each.why} [{each.code}]")
    output.note(f"The log is sound, but {url} contradicts it in {counted(len(mismatches), 'place')}.")
    sys.exit(1)


def _show_audit(summary: "AuditSummary", against: Sequence[str], server: str | None = None) -> None:
    def for_people() -> None:
        events, unanswered = counted(summary.size, "event"), summary.unanswered_requests
        levels = ", ".join(f"{count:,} {level}" for level, count in summary.levels.items())
        output.say(f"Audit passed: {summary.origin}, {events}, the last at {summary.recorded_at}.")
        output.fields(
            [
                ("state digest", summary.state_digest),
                ("results root", to_base64(summary.results_root)),
                ("runs", f"{levels}; {summary.contested:,} contested"),
                ("erased events", f"{summary.erased:,}"),
                ("unanswered rerun requests", f"{unanswered:,} ({summary.expired_requests:,} expired)"),
                ("consistent with", ", ".join(against) or None),
                ("server", server and f"{server} gives the levels, ranks, histories and tree that the log does"),
                *(_describe_coverage(summary.coverage) if summary.coverage else ()),
            ]
        )
        output.say()
        output.table([">Events", "Type"], [(f"{count:,}", name) for name, count in summary.events.items()])

    extra: dict[str, Any] = {"mismatches": []} if server else {}
    output.result({"ok": True, **msgspec.to_builtins(summary), **extra, **_warn(summary)}, for_people)


def _describe_coverage(covered: "Coverage") -> list[tuple[str, str | None]]:
    others = covered.runs - covered.touched
    chances = (
        f"{covered.chance_of_missing_one:.1%} for a lie that only one such answer tells, and "
        f"{covered.chance_of_missing_five_percent:.1%} if 5% of those runs are lied about; --exhaustive asks all"
    )
    return [
        ("compared in lists", f"all {counted(covered.runs, 'run')} and {counted(covered.cohorts, 'cohort')}"),
        (
            "asked singly",
            f"{counted(covered.touched, 'run')} with later events, and {covered.sampled:,} of {others:,} others",
        ),
        ("chance of a miss", chances if covered.sampled < others else None),
    ]


def _warn(summary: "AuditSummary") -> dict[str, list[str]]:
    """Warn of what is suspicious but breaks no rule, and return the members to add to the JSON."""
    from projections.doubts import describe_same_output

    warnings = [lead] if (lead := describe_lead(summary.recorded_at, now())) else []
    warnings += [f"for the run {each.run}, {describe_same_output(each)}" for each in summary.same_outputs or ()]
    warnings += [f"for the run {each.run}, in event {each.index}, {each.detail}" for each in summary.doubtful_results]
    warnings += [f"the artifact {each} is published, but not held" for each in summary.missing_artifacts or ()]
    for warning in warnings[:_LISTED]:
        output.note(f"warning: {warning}")
    if warnings[_LISTED:]:
        output.note(f"warning: and {len(warnings) - _LISTED:,} more; --json lists all")
    return {"warnings": warnings} if warnings else {}
