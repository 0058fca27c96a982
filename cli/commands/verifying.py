"""`kiledger verify`. It opens no socket, and loads no network or database code."""

import click
import msgspec

from cli import output
from cli.options import log_key_option, required_log_key
from cli.output import counted
from cli.wording import describe_level, describe_standing, rerun_table
from keys.note import VerifierKey
from kiledger import verifying
from ledger.tlog.checkpoint import Checkpoint
from projections.verify.dossier import VerifiedDossier


@click.command()
@click.argument("file")
@log_key_option
@output.json_option
def verify(file: str, log_key: str | None) -> None:
    """Check a dossier, a receipt or a checkpoint offline. For a dossier, recompute the run's level."""
    key = required_log_key(log_key)
    verified = verifying.verify(file, key)
    passed = {"ok": True, "inclusionChecked": not isinstance(verified, Checkpoint)}
    if isinstance(verified, verifying.CheckpointOnly):
        reply = {**passed, "kind": "checkpoint", "size": verified.size, "note": verified.note}
        output.result(reply, lambda: _show_checkpoint_only(verified, key))
    elif isinstance(verified, Checkpoint):
        headline = f"Verified: {key.name} signed this checkpoint of {counted(verified.size, 'event')}."
        output.result({**passed, "kind": "checkpoint", "size": verified.size}, lambda: output.say(headline))
    elif isinstance(verified, VerifiedDossier):
        reply = {**passed, "kind": "dossier", **msgspec.to_builtins(verified)}
        output.result(reply, lambda: _show_dossier(verified, key))
    else:
        reply = {**passed, "kind": "receipt", **msgspec.to_builtins(verified)}
        output.result(reply, lambda: _show_receipt(verified, key))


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
