"""`kiledger verify`. It opens no socket, and loads no network or database code."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click
import msgspec

from cli import output
from cli.options import auditor_option, log_key_option, quorum_option, required_log_key, witnesses_option
from cli.output import counted
from keys.note import VerifierKey
from kiledger import verifying
from kiledger.arguments import load_auditors
from ledger.tlog.checkpoint import Checkpoint
from projections.verify.certificate import VerifiedCertificate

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
