"""`kiledger submit`."""

import sys

import click
import msgspec

from cli import output
from cli.inputs import envelopes_in
from cli.options import Target, ledger_options
from keys.dsse import Envelope
from kiledger.client.batches import submit_all
from kiledger.client.client import Submitted
from ledger.errors import LedgerError
from ledger.events.predicates import LedgerRekeyed
from ledger.events.statement import PREDICATE_PREFIX
from ledger.files.source import InputFile
from ledger.strict_json import parse_json
from projections.wire import problem_of


@click.command()
@click.argument("files", nargs=-1, required=True)
@ledger_options
def submit(target: Target, files: tuple[str, ...]) -> None:
    """Send events that were signed earlier, in order. Needs no key, and is safe to repeat.

    Each file holds an envelope, an array of them, or one a line.
    """
    envelopes = [envelope for name in files for envelope in envelopes_in(InputFile(name))]
    if target.home and len(envelopes) == 1 and _is_rekey(envelopes[0]):
        from cli.commands.governing import rekey  # its new key waits in that folder

        rekey_here = {"data": target.home.folder, "database_url": target.home.database_url}
        click.get_current_context().invoke(rekey, act=files[0], **rekey_here)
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
                output.note(f"error: envelope {place}: {each}")

    output.result(items[0] if len(items) == 1 else {"items": items}, for_people)
    if any(isinstance(each, LedgerError) for each in outcomes):
        sys.exit(1)


def _is_rekey(envelope: Envelope) -> bool:
    statement = parse_json(envelope.payload, "payload")
    return isinstance(statement, dict) and statement.get("predicateType") == PREDICATE_PREFIX + LedgerRekeyed.TYPE
