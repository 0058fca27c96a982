"""Loads the user's key, signs events with it, and sends or saves them, one at a time or in batches."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import Any, Final, TypeVar

import click
import msgspec

from cli import output
from cli.options import FILE, Target, key_option, ledger_options, one_from_stdin, typed_among
from cli.output import counted, json_lines, short
from keys.dsse import Envelope
from keys.ed25519 import PrivateKey
from keys.errors import FormatError
from keys.files import parse_any_public_key, parse_private_key
from kiledger.arguments import is_file
from kiledger.client.client import LedgerClient, Submitted, submit_all
from kiledger.credentials import PassphraseNeeded, open_key, private_key_text
from kiledger.saving import require_replaceable
from ledger.errors import LedgerError, Unavailable, Unreadable
from ledger.events.predicates import Predicate
from ledger.events.statement import open_event, sign_event
from ledger.files.atomic import write_atomically
from ledger.files.source import STDIN, InputFile
from ledger.times import now
from projections.wire import problem_of

T = TypeVar("T")

PASSPHRASE_VARIABLE: Final = "KILEDGER_KEY_PASSPHRASE"
# The parameters of signing commands that can name a file to read.
_INPUTS: Final = (
    "run by runner grantee revoked harness_file result environment samples values act manifest metadata_file"
)


def private_key(name: str | None, target: Target) -> PrivateKey:
    """`name` is a file, or the key's text, as in a CI secret. With --data, the default is the folder's admin key."""
    if not name and target.home and target.home.folder and target.home.admin_key_file.exists():
        name = str(target.home.admin_key_file)
    if not name:
        raise click.UsageError("Give your key as --key FILE, or set KILEDGER_KEY. `kiledger keygen FILE` makes one.")
    return _open_key(*private_key_text(name, "--key"), parse_private_key)


def public_key(name: str) -> bytes:
    """`name` is a public or private key file, or a public key in base64."""
    if name == STDIN or is_file(name):
        return _open_key(InputFile(name).text(), name, parse_any_public_key)
    try:
        return parse_any_public_key(name)
    except FormatError:
        raise Unreadable("BAD_KEY", name[:50], "is neither a key file nor an Ed25519 public key in base64") from None


def _open_key(text: str, where: str, parse: Callable[[str, str | None], T]) -> T:
    passphrase = os.environ.get(PASSPHRASE_VARIABLE)
    try:
        return open_key(text, where, parse, passphrase)
    except PassphraseNeeded as error:
        if passphrase or not sys.stdin.isatty():
            raise Unreadable(error.code, where, f"{error.why}; set {PASSPHRASE_VARIABLE}") from None
    return open_key(text, where, parse, click.prompt(f"Passphrase for {where}", hide_input=True, err=True))


class Signer:
    """Signs with the user's key, and either submits the event or, with --sign-only, writes its envelope."""

    def __init__(self, target: Target, key: PrivateKey, *, offline_origin: str | None, out: Path | None) -> None:
        self.key: Final = key
        self.client: Final[LedgerClient | None] = None if offline_origin else target.connect()
        self.origin: Final = self.client.log_key.name if self.client else offline_origin or ""
        self.out: Final = out
        self._target = target

    def reader(self) -> LedgerClient | None:
        """A client to look names up with. With --sign-only there is one only if --url or --data was given."""
        return self.client or (self._target.connect() if self._target.home or typed_among("url") else None)

    def send(self, predicate: Predicate, subject: str) -> Submitted | None:
        """With --sign-only, this writes the envelope and returns None."""
        if self.client:
            return self.client.record(predicate, subject=subject, key=self.key)
        self.write([self.sign(predicate, subject)])
        return None

    def sign(self, predicate: Predicate, subject: str) -> Envelope:
        if self.client:
            return self.client.sign(predicate, subject=subject, key=self.key)
        envelope = sign_event(predicate, subject=subject, origin=self.origin, key=self.key, issued_at=now())
        # Refuse an invalid event now, and not when someone sends it later.
        open_event(envelope.payload, signature=envelope.signature, origin=self.origin)
        return envelope

    def write(self, envelopes: Sequence[Envelope]) -> None:
        encoded = json_lines(*(envelope.to_json() for envelope in envelopes))
        if self.out:
            write_atomically(self.out, encoded)
            output.note(f"Signed. Send it with: kiledger submit {self.out}")
        else:
            output.write_bytes(encoded)

    def time(self) -> datetime:
        return self.client.time() if self.client else now()

    def connected(self, flag: str) -> LedgerClient:
        if self.client is None:
            raise click.UsageError(f"{flag} reads the ledger, so it cannot be used with --sign-only.")
        return self.client

    def record(self, predicate: Predicate, subject: str, headline: str) -> None:
        if submitted := self.send(predicate, subject):
            self.show(submitted, headline)

    def show(self, submitted: Submitted, headline: str, more: Callable[[], None] = lambda: None, **extra: Any) -> None:
        """Print the outcome. With --json the output is itself a receipt, which `kiledger verify` accepts."""
        receipt = submitted.receipt

        def for_people() -> None:
            output.say(headline if submitted.new else "Already in the log; nothing was appended.")
            kept = f"saved to {self.out}" if self.out else "checked against the log key (keep it with -o FILE)"
            output.fields([("event", receipt.event), ("index", receipt.index), ("receipt", kept)])
            more()

        output.result({**msgspec.structs.asdict(receipt), "new": submitted.new, **extra}, for_people)
        if self.out:
            write_atomically(self.out, json_lines(receipt))


def signing_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags that choose a ledger and a key, and those of --sign-only. The command receives a `signer`."""

    @wraps(command)
    def run(
        target: Target, key_name: str | None, sign_only: bool, origin: str | None, out: Path | None, **rest: Any
    ) -> None:
        origin = origin or (target.log_key.name if target.log_key else None)
        if sign_only and not origin and (target.home or typed_among("url")):
            with suppress(Unavailable):
                origin = target.connect().log_key.name
        if sign_only and not origin:
            raise click.UsageError("--sign-only needs --origin NAME, because an event is valid in only one ledger.")
        out = None if str(out) == STDIN else out
        several = (name for parameter in ("names", "runs", "harness_files") for name in rest.get(parameter, ()))
        inputs = [key_name, *several, *map(rest.get, _INPUTS.split())]
        one_from_stdin(inputs)
        if out:
            require_replaceable(out)
            if out.exists() and any(name and is_file(name) and out.samefile(name) for name in inputs):
                raise Unreadable("FILE_EXISTS", str(out), "is read by this command; choose another name for its output")
        key = private_key(key_name, target)
        command(signer=Signer(target, key, offline_origin=origin if sign_only else None, out=out), **rest)

    for option in (
        click.option("--origin", metavar="NAME", help="With --sign-only: the name of the ledger to sign for."),
        click.option("--sign-only", is_flag=True, help="Write the signed event for `kiledger submit`; send nothing."),
        click.option("-o", "--output", "--receipt", "out", type=FILE, help="Save the receipt or signed event here."),
        key_option,
    ):
        run = option(run)
    return ledger_options(run)


class Planned(msgspec.Struct, frozen=True):
    run: str
    predicate: Predicate
    detail: str  # what a dry run shows


class Skipped(msgspec.Struct, frozen=True):
    run: str
    reason: str


def record_all(
    signer: Signer, noun: str, planned: Sequence[Planned], skipped: Sequence[Skipped], *, dry_run: bool
) -> None:
    """Record events in batches. If one is refused, the rest still go in and the exit code is 1."""
    if dry_run:
        _show_plan(noun, planned, skipped)
        return
    envelopes = [signer.sign(each.predicate, each.run) for each in planned]
    if signer.client is None:
        signer.write(envelopes)
        return
    receipts, refused = [], list[dict[str, Any]]()
    with output.progress("Recording") as advance:
        for done, (each, outcome) in enumerate(zip(planned, submit_all(signer.client, envelopes), strict=True), 1):
            if isinstance(outcome, LedgerError):
                output.show_error(outcome, f"run {short(each.run)}")
                refused.append({"run": each.run, "problem": problem_of(outcome)})
            else:
                receipts.append((each.run, outcome.receipt))
            advance(done, len(planned))
    if signer.out:
        write_atomically(signer.out, json_lines(*(receipt for _, receipt in receipts)))

    def for_people() -> None:
        output.say(f"Recorded {counted(len(receipts), noun)}; {len(skipped):,} skipped, {len(refused):,} refused.")
        _show_skipped(skipped)

    recorded = [{"run": run, "event": receipt.event, "index": receipt.index} for run, receipt in receipts]
    output.result({"ok": not refused, "recorded": recorded, "skipped": skipped, "refused": refused}, for_people)
    if refused:
        sys.exit(1)


def _show_plan(noun: str, planned: Sequence[Planned], skipped: Sequence[Skipped]) -> None:
    def for_people() -> None:
        if planned:
            output.table(["Run", "What"], [(short(each.run), each.detail) for each in planned])
        events = counted(len(planned), noun)
        output.say(f"Dry run: nothing was sent. It would record {events}, and skip {len(skipped):,}.")
        _show_skipped(skipped)

    listed = [{"run": each.run, "detail": each.detail} for each in planned]
    output.result({"dryRun": True, "planned": listed, "skipped": skipped}, for_people)


def _show_skipped(skipped: Sequence[Skipped]) -> None:
    for reason, count in Counter(each.reason for each in skipped).most_common(10):
        output.say(f"  {count:,} skipped: {reason}")
