"""`kiledger verify` and `audit`. On a file, they open no socket and load no network or database code."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import msgspec
from click.core import ParameterSource

from cli import output
from cli.options import log_key_option, parse_log_key, url_option
from cli.output import counted
from cli.wording import describe_level, describe_standing, rerun_table
from keys.note import VerifierKey
from ledger.errors import LedgerError, Unreadable
from ledger.files.source import InputFile
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint
from ledger.tlog.export import EXPORT_FORMAT, read_header
from ledger.tlog.receipt import Receipt, verify_receipt
from projections.verify import audit as offline
from projections.verify.checking import workers_for
from projections.verify.dossier import VerifiedDossier, verify_dossier
from projections.verify.earlier import EarlierProof
from projections.verify.files import export_lines, read_earlier, read_proof
from projections.verify.replay import Applied, LogReplay

_LISTED = 50


@click.command()
@click.argument("file")
@log_key_option
@output.json_option
def verify(file: str, log_key: str | None) -> None:
    """Check a dossier, a receipt or a checkpoint offline. For a dossier, recompute the run's level."""
    key, source = _required(log_key), InputFile(file)
    if EXPORT_FORMAT.encode() in source.start().partition(b"\n")[0]:
        raise Unreadable("WRONG_FORMAT", source.name, "is an export; check it with `kiledger audit`")
    proof = read_proof(source)
    try:
        if isinstance(proof, str):
            size = open_checkpoint(proof, key).size
            output.result(
                {"ok": True, "kind": "checkpoint", "size": size},
                lambda: output.say(f"Verified: {key.name} signed this checkpoint of {counted(size, 'event')}."),
            )
        elif isinstance(proof, Receipt):
            _show_receipt(proof, key)
        else:
            verified = verify_dossier(proof, key)
            output.result(
                {"ok": True, "kind": "dossier", **msgspec.to_builtins(verified)}, lambda: _show_dossier(verified, key)
            )
    except LedgerError as error:
        raise error.within(source.name) from None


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
    kept = [read_earlier(InputFile(name), key) for name in against]
    if file is None:
        _audit_server(url or "", key, kept)
        return
    source = InputFile(file)
    try:
        replay, _ = _audit_file(source, key, kept)
    except LedgerError as error:
        raise (error if error.where == source.name else error.within(source.name)) from None
    _show_audit(offline.summarise(replay, key), kept)


def _audit_file(
    file: InputFile, key: VerifierKey, kept: Sequence[EarlierProof], observe: Callable[[Applied], None] | None = None
) -> tuple[LogReplay, Checkpoint]:
    lines = export_lines(file)
    checkpoint = read_header(lines, key)
    with output.progress("Auditing") as advance:

        def step(applied: Applied) -> None:
            advance(applied.checked.index + 1, checkpoint.size)
            if observe:
                observe(applied)

        return offline.audit(
            lines, checkpoint, key, against=kept, workers=workers_for(checkpoint.size), observe=step
        ), checkpoint


def _audit_server(url: str, key: VerifierKey, kept: list[EarlierProof]) -> None:
    from kiledger.client.client import LedgerClient
    from kiledger.client.trust import state_folder
    from kiledger.watch.server_audit import ServerAudit

    with LedgerClient(url, log_key=key, state=state_folder()) as client, TemporaryDirectory() as folder:
        seen = {"the checkpoint last seen at this address": client.newest, "/checkpoint": client.unproved_checkpoint()}
        copy, server = Path(folder) / "export", ServerAudit(client)
        with copy.open("wb") as file:
            file.writelines(client.http.download("/v1/export"))
        held = [*kept, *(EarlierProof(name, checkpoint) for name, checkpoint in seen.items() if checkpoint)]
        replay, checkpoint = _audit_file(InputFile(copy), key, held, server.observe)
        client.remember(checkpoint)
        with output.progress("Comparing with the server") as advance:
            mismatches = server.compare(replay, advance)
    summary = offline.summarise(replay, key)
    if not mismatches:
        _show_audit(summary, kept, server=url)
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


def _show_receipt(receipt: Receipt, key: VerifierKey) -> None:
    leaf, checkpoint = verify_receipt(receipt, key)

    def for_people() -> None:
        output.say(f"Verified: this event is in the log of {key.name}, at index {leaf.index} of {checkpoint.size:,}.")
        output.fields(
            [
                ("event", leaf.event),
                ("type", leaf.type),
                ("subject", leaf.subject),
                ("signer", leaf.signer),
                ("recorded", leaf.recorded_at),
            ]
        )

    output.result({"ok": True, "kind": "receipt", **msgspec.to_builtins(leaf), "size": checkpoint.size}, for_people)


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


def _show_audit(summary: offline.AuditSummary, kept: Sequence[EarlierProof], server: str | None = None) -> None:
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
                ("consistent with", ", ".join(each.name for each in kept) or None),
                ("server", server and f"{server} gives the levels, ranks, histories and tree that the log does"),
            ]
        )
        output.say()
        output.table([">Events", "Type"], [(f"{count:,}", name) for name, count in summary.events.items()])

    extra: dict[str, Any] = {"mismatches": []} if server else {}
    output.result({"ok": True, **msgspec.to_builtins(summary), **extra}, for_people)
