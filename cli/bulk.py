"""Recording many events at once: in batches, with a progress bar and a summary."""

import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec

from cli import output
from cli.output import counted, short
from cli.signing import Signer
from kiledger.client.batches import submit_all
from ledger.errors import LedgerError
from ledger.events.predicates import Predicate
from ledger.files.atomic import write_atomically
from projections.wire import problem_of


class Planned(msgspec.Struct, frozen=True):
    run: str
    predicate: Predicate
    # For a dry run to show.
    detail: str


class Skipped(msgspec.Struct, frozen=True):
    run: str
    reason: str


def record_all(
    signer: Signer, noun: str, planned: Sequence[Planned], skipped: Sequence[Skipped], *, dry_run: bool
) -> None:
    """A refusal spoils no other event, and makes the exit code 1. `-o` gets the receipts, one a line."""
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
                output.note(f"error: run {short(each.run)}: {outcome}")
                refused.append({"run": each.run, "problem": problem_of(outcome)})
            else:
                receipts.append((each.run, outcome.receipt))
            advance(done, len(planned))
    if signer.out:
        write_atomically(signer.out, b"".join(msgspec.json.encode(receipt) + b"\n" for _, receipt in receipts))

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
        output.say(
            f"Dry run: nothing was sent. It would record {counted(len(planned), noun)}, and skip {len(skipped):,}."
        )
        _show_skipped(skipped)

    listed = [{"run": each.run, "detail": each.detail} for each in planned]
    output.result({"dryRun": True, "planned": listed, "skipped": skipped}, for_people)


def _show_skipped(skipped: Sequence[Skipped]) -> None:
    for reason, count in Counter(each.reason for each in skipped).most_common(10):
        output.say(f"  {count:,} skipped: {reason}")
