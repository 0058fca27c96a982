"""`kiledger attest`, `report`, `withdraw` and `submit`: what any key may do."""

import secrets
import sys
from collections.abc import Iterable
from typing import Any, get_args

import click
import msgspec

from api.client import Submitted
from api.ingestion import in_batches
from api.wire import problem_of
from cli import output
from cli.naming import event_of_run, run_digest
from cli.options import Target, ledger_options
from cli.signing import Signer, signing_options
from keys.dsse import Envelope
from keys.errors import FormatError
from ledger.durations import parse_duration_ns
from ledger.errors import LedgerError, Malformed, Unreadable
from ledger.events import predicates as p
from ledger.files.source import InputFile
from ledger.strict_json import parse_json
from projections.views import AttestationView, ReportView

_evidence_option = click.option("--evidence-url", metavar="URL", help="An https link to logs or code.")


@click.command()
@click.argument("run")
@click.option("--kind", required=True, type=click.Choice(get_args(p.AttestationKind)))
@click.option("--body", required=True, help="What you found, in up to 2,000 characters.")
@click.option("--observed", metavar="DURATION", help="What you measured, such as 198us.")
@click.option(
    "--environment",
    "--environment-summary",
    "summary",
    metavar="TEXT",
    help="Where you measured it, in up to 200 characters.",
)
@click.option("--author", help="A name to show. It is marked as self-declared.")
@click.option("--artifact-digest", metavar="DIGEST", help="The digest of your result file.")
@_evidence_option
@signing_options
def attest(signer: Signer, run: str, observed: str | None, summary: str | None, **members: Any) -> None:
    """Sign a reproduction or a note on a run. It never changes the evidence level."""
    observed_ns = None if observed is None else parse_duration_ns(observed.strip(), "--observed")
    predicate = p.AttestationFiled(observed_ns=observed_ns, environment_summary=summary, nonce=_nonce(), **members)
    digest = run_digest(run, signer.client)
    own = signer.client.attestations(digest, signer=signer.key.id) if signer.client else ()
    _file_once(
        signer,
        predicate,
        digest,
        (each for each in own if not each.withdrawn),
        "Attestation recorded. It changes no level or rank.",
    )


@click.command()
@click.argument("run")
@click.option("--reason", required=True, type=click.Choice(get_args(p.ReportReason)))
@click.option("--detail", required=True, help="What is wrong, in up to 4,000 characters.")
@_evidence_option
@signing_options
def report(signer: Signer, run: str, **members: Any) -> None:
    """Report a problem with a run to the maintainers. Reports are public."""
    digest = run_digest(run, signer.client)
    reports = signer.client.reports(run=digest, state="open") if signer.client else ()
    own = (each for each in reports if each.signer == signer.key.id)
    _file_once(signer, p.ReportFiled(nonce=_nonce(), **members), digest, own, "Report recorded.")


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="[RUN] EVENT")
@signing_options
def withdraw(signer: Signer, names: tuple[str, ...]) -> None:
    """Withdraw your own attestation. It stays visible, flagged and not counted."""
    run, event = event_of_run(names, signer.client)
    signer.record(p.AttestationWithdrawn(event=event, nonce=_nonce()), run, "Attestation withdrawn.")


@click.command()
@click.argument("files", nargs=-1, required=True)
@ledger_options
def submit(target: Target, files: tuple[str, ...]) -> None:
    """Send events that were signed earlier, in order. Needs no key, and is safe to repeat.

    Each file holds an envelope, an array of them, or one a line.
    """
    envelopes = [envelope for name in files for envelope in _envelopes_in(InputFile(name))]
    client = target.connect()
    outcomes = (
        [client.submit(envelopes[0])]
        if len(envelopes) == 1
        else [outcome for batch in in_batches(envelopes) for outcome in client.submit_batch(batch)]
    )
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


def _nonce() -> str:
    """Without one, erased text could be guessed back from the event id that stays in the log."""
    return secrets.token_hex(16)


def _file_once(
    signer: Signer, predicate: p.Predicate, run: str, standing: Iterable[AttestationView | ReportView], headline: str
) -> None:
    """A CI job that runs twice should not say the same thing twice."""
    said = [name for name in predicate.__struct_fields__ if name not in p.Predicate.__struct_fields__]
    for earlier in standing:
        if signer.client and all(getattr(earlier, name) == getattr(predicate, name) for name in said):
            signer.show(Submitted(signer.client.event(earlier.event)[1], new=False), headline)
            return
    signer.record(predicate, run, headline)


def _envelopes_in(file: InputFile) -> list[Envelope]:
    try:
        documents = parse_json(file.read(), file.name)
    except Malformed as error:
        if "trailing characters" not in error.why:
            raise Unreadable(error.code, error.where, error.why) from None
        documents = [parse_json(line, f"{file.name}: line {number}") for number, line in file.lines(None)]
    try:
        return [
            Envelope.from_json(each)
            for each in (documents if isinstance(documents, list) and documents else [documents])
        ]
    except FormatError as cause:
        raise Unreadable("MALFORMED_ENVELOPE", file.name, f"is not a signed envelope: {cause}") from None
