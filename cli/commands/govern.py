"""The admins' commands `upgrade`, `approve` and `rekey`, and `submit`, which sends events that were signed earlier."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import click
import msgspec

from cli import output
from cli.inputs import envelopes_in
from cli.options import (
    DEFAULT_URL,
    FILE,
    Target,
    data_folder,
    expiry,
    folder_options,
    key_option,
    ledger_options,
    one_from_stdin,
    typed_among,
)
from cli.signing import Signer, private_key, signing_options
from keys.dsse import Envelope
from kiledger.client.client import Submitted, submit_all
from kiledger.saving import require_replaceable
from ledger.errors import Forbidden, LedgerError, NotFound, Unreadable, errors_within
from ledger.events import predicates as p
from ledger.events.statement import PREDICATE_PREFIX, open_event
from ledger.files.atomic import write_atomically
from ledger.files.source import STDIN, InputFile
from ledger.strict_json import parse_json
from projections.explaining import describe_act, quoted
from projections.wire import problem_of

if TYPE_CHECKING:
    from projections.node.rekeying import Rekeyed


@click.command()
@click.option("--to", "policy", type=click.Choice(p.KNOWN_POLICIES[1:]), default="v2", show_default=True)
@signing_options
def upgrade(signer: Signer, policy: str) -> None:
    """Move the ledger to a later policy. This cannot be undone, and changes no level or rank. Needs the role admin.

    Policy v2 adds corrections, vouching for keys, bans, approval by several admins, and replacing the log key.
    Policy v3 has all that. It also judges each rerun by several repeats, lets admins void one, and adds artifacts.
    """
    older = {"v2": "1.0", "v3": "1.0 or 1.1"}[policy]
    output.note(
        f"warning: kiledger {older} cannot read the log past this event. Servers, runners and monitors that still use "
        "it will stop and ask to be upgraded."
    )
    if policy == "v3" and signer.client and (waiting := len(list(signer.client.reruns(state="open")))):
        output.note(f"warning: the {output.counted(waiting, 'open rerun request')} will take no result; request anew.")
    signer.record(p.LedgerUpgraded(policy=policy), signer.key.id, f"The ledger is now under policy {policy}.")


@click.command()
@click.argument("act", metavar="FILE")
@click.option("--expires", default="1d", show_default=True, metavar="WHEN", help="A span of up to 7d, or a time.")
@click.option("--yes", is_flag=True, help="Do not ask first. This is the default without a terminal.")
@signing_options
def approve(signer: Signer, act: str, expires: str, yes: bool) -> None:
    """Show an event that another admin wrote with --sign-only, and approve it. Needs the role admin.

    Once enough admins have approved it, anyone can send that same file with `kiledger submit`.
    """

    def name_key(key_id: str) -> str:
        with suppress(NotFound):
            if signer.client and (key := signer.client.key(key_id)).role:
                return f"{key_id} ({'revoked ' * key.revoked}{key.role} {quoted(key.name or 'the first admin')})"
        return key_id + " (this key has no role)" * bool(signer.client)

    envelope, start = _only_envelope(act), signer.time()
    with errors_within(act):
        event = open_event(envelope.payload, signature=envelope.signature, origin=signer.origin)
    words, expires_at = describe_act(event, name_key), expiry(expires, start)
    if words is None:
        raise Unreadable("NOT_GUARDED", act, f"is a {event.type}, which needs no approval")
    if event.signer == signer.key.id:
        raise Forbidden("OWN_ACT", act, "is signed by your key, which already counts; another admin must approve it")
    if datetime.fromisoformat(expires_at) <= start:
        raise click.BadParameter("must be in the future", param_hint="--expires")
    output.note(f"In {signer.origin}, the key {name_key(event.signer)} asks to")
    output.note(f"    {words}")
    if not yes and act != STDIN and sys.stdin.isatty():
        click.confirm("Approve it?", abort=True, err=True)
    is_rekey = event.type == p.LedgerRekeyed.TYPE
    then = "run `kiledger rekey` again" if is_rekey else f"run `kiledger submit {act}`"
    # A longer life needs a new approval. Without --expires, any that still counts will do.
    if earlier := _own_approval(
        signer, event.id, datetime.fromisoformat(expires_at) if typed_among("expires") else start
    ):
        signer.show(earlier, "", act=event.id, description=words)
    elif submitted := signer.send(p.ActApproved(expires_at=expires_at), event.id):
        headline = f"Approved until {expires_at}. Once enough admins have approved it, {then}."
        signer.show(submitted, headline, act=event.id, description=words)
    elif is_rekey:
        output.note("If the log key is lost, nothing can be submitted. Give this approval to `kiledger rekey` instead.")


def _own_approval(signer: Signer, act: str, until: datetime) -> Submitted | None:
    """An approval of the act that this key has in the log already, and that lasts until then."""
    if signer.client is None:
        return None
    for listed in signer.client.events(type=p.ActApproved.TYPE, signer=signer.key.id, subject=act):
        event, receipt = signer.client.event(listed.event)
        if isinstance(said := event.predicate, p.ActApproved) and datetime.fromisoformat(said.expires_at) >= until:
            output.note(f"Your key has approved this already, until {said.expires_at}.")
            return Submitted(receipt, new=False)
    return None


@click.command()
@click.argument("files", metavar="[FILE]...", nargs=-1)
@folder_options
@click.option("--reason", type=click.Choice(get_args(p.RekeyReason)), help="If the key is lost, use retired.")
@key_option
@click.option("--sign-only", is_flag=True, help="Make the new key and write the event, for other admins to approve.")
@click.option("--again", is_flag=True, help="Replace even a key that is less than 10 minutes old.")
@click.option("-o", "--output", "out", type=FILE, help="Save the receipt, or the signed event.")
def rekey(
    files: tuple[str, ...],
    data: Path | None,
    database_url: str | None,
    reason: p.RekeyReason | None,
    key_name: str | None,
    sign_only: bool,
    again: bool,
    out: Path | None,
) -> None:
    """Replace the log key with a new one in DIR. The old one is not needed. Needs the role admin, and policy v2.

    If it is interrupted, or must wait for other admins to approve, run it again. One FILE may be the act that
    --sign-only wrote; with it, you need no --key or --reason. The others are approvals from `approve --sign-only`,
    which are appended together with the act.
    """
    from projections.node.rekeying import rekeying  # the other commands here need no database

    one_from_stdin([*files, key_name])
    acts, approvals = _act_and_approvals([envelope for name in files for envelope in envelopes_in(InputFile(name))])
    if len(acts) > 1 or not (acts or reason) or (files and sign_only):
        raise click.UsageError("Give --reason, or else the one FILE that --sign-only wrote. Approvals may follow.")
    home = data_folder(data, database_url, needs_folder=True)
    if out:
        require_replaceable(out)
    with rekeying(home) as change:
        if acts or not reason:
            act = acts[0]
        else:
            admin = private_key(key_name, Target(DEFAULT_URL, home, None, 0))
            act = change.sign(admin, reason, again=again or sign_only)
        if sign_only:
            signed = output.json_lines(act.to_json())
            write_atomically(out, signed) if out else output.write_bytes(signed)
            output.note("Signed. Once other admins have run `kiledger approve` on it, run this without --sign-only.")
        else:
            _show_rekeyed(change.carry_out(act, approvals), home.log_key_file, out)


def _show_rekeyed(done: "Rekeyed", key_file: Path, out: Path | None) -> None:
    def for_people() -> None:
        output.note(f"Event {done.receipt.index} replaced the log key. The new verifier key, for readers to pin:")
        output.say(done.log_key)
        output.note(f"Back up {key_file}, and copy it to every other node that writes.")
        output.note("Tell readers, auditors, runners and witnesses the new key by a channel that they trust.")

    if done.resumed:
        output.note("warning: an earlier run had replaced the key. For yet another key, run this with --again.")
    keys = {"logKey": done.log_key, "previousKey": done.previous_key, "resumed": done.resumed}
    output.result({**msgspec.structs.asdict(done.receipt), **keys}, for_people)
    if out:
        write_atomically(out, output.json_lines(done.receipt))


def _only_envelope(name: str) -> Envelope:
    envelope, *others = envelopes_in(InputFile(name))
    if others:
        raise Unreadable("MALFORMED_ENVELOPE", name, f"holds {len(others) + 1} signed events; give one at a time")
    return envelope


@click.command()
@click.argument("files", nargs=-1, required=True)
@ledger_options
def submit(target: Target, files: tuple[str, ...]) -> None:
    """Send events that were signed earlier, in order. Needs no key, and is safe to repeat.

    Each file holds a signed event (a DSSE envelope), an array of them, or one per line.
    """
    envelopes = [envelope for name in files for envelope in envelopes_in(InputFile(name))]
    if target.home and _are_one_rekey(envelopes):
        from projections.node.rekeying import rekeying

        (act,), approvals = _act_and_approvals(envelopes)
        with rekeying(target.home) as change:
            _show_rekeyed(change.carry_out(act, approvals), target.home.log_key_file, None)
        return
    client = target.connect()
    outcomes = [client.submit(envelopes[0])] if len(envelopes) == 1 else list(submit_all(client, envelopes))
    items = [
        {"problem": problem_of(each)}
        if isinstance(each, LedgerError)
        else {**msgspec.structs.asdict(each.receipt), "new": each.new}
        for each in outcomes
    ]

    def for_people() -> None:
        for place, each in enumerate(outcomes, 1):
            if isinstance(each, Submitted):
                verb = "Recorded" if each.new else "Already in the log"
                output.say(f"{verb} at index {each.receipt.index}: {each.receipt.event}")
            else:
                output.show_error(each, f"envelope {place}")

    output.result(items[0] if len(items) == 1 else {"items": items}, for_people)
    if any(isinstance(each, LedgerError) for each in outcomes):
        sys.exit(1)


def _act_and_approvals(envelopes: Sequence[Envelope]) -> tuple[list[Envelope], list[Envelope]]:
    """The envelopes that are not approvals, and those that are."""
    approvals = [each for each in envelopes if _has_type(each, p.ActApproved.TYPE)]
    return [each for each in envelopes if not _has_type(each, p.ActApproved.TYPE)], approvals


def _are_one_rekey(envelopes: Sequence[Envelope]) -> bool:
    acts, _ = _act_and_approvals(envelopes)
    return len(acts) == 1 and _has_type(acts[0], p.LedgerRekeyed.TYPE)


def _has_type(envelope: Envelope, event_type: str) -> bool:
    try:
        statement = parse_json(envelope.payload, "payload")
    except LedgerError:  # the ledger will say what is wrong with it
        return False
    return isinstance(statement, dict) and statement.get("predicateType") == PREDICATE_PREFIX + event_type
