"""Auditing a live server: its export first, and then its answers."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING

from kiledger.arguments import input_file
from kiledger.client.client import LedgerClient
from kiledger.watch.comparison import Comparison
from kiledger.watch.mismatches import Mismatch
from kiledger.watch.reference import reference_copy
from projections.verify.earlier import EarlierProof, read_earlier
from projections.verify.summary import AuditSummary

if TYPE_CHECKING:
    from kiledger.report.page import Report

# Opens a labelled stage of the work, and gives a function of (done, total).
Stages = Callable[[str], AbstractContextManager[Callable[[int, int], None]]]


def audit_server(
    client: LedgerClient,
    against: Sequence[str],
    stage: Stages,
    *,
    exhaustive: bool = False,
    report: "Report | None" = None,
) -> tuple[AuditSummary, list[Mismatch]]:
    """Raises `Tampering` if the log is at fault. Where only the server's answers are, it gives each mismatch."""
    with ExitStack() as stack:
        if report:
            stack.enter_context(report.telling_faults())
        seen = {"the checkpoint last seen at this address": client.newest, "/checkpoint": client.unproved_checkpoint()}
        earlier = [
            *(read_earlier(input_file(name), client.log_key, lambda: client.previous_keys) for name in against),
            *(EarlierProof(name, checkpoint) for name, checkpoint in seen.items() if checkpoint),
        ]
        with stage("Auditing") as advance:
            observe = report.observe if report else lambda applied: None
            copy = stack.enter_context(reference_copy(client, earlier, advance, observe))
        if report:
            report.take(copy.replay)  # before the copy catches up
        with copy.reading() as reader:
            client.remember(copy.checkpoint, reader.log.nodes)
        with stage("Comparing with the server") as advance:
            mismatches = list(Comparison(client, copy, exhaustive=exhaustive).mismatches(advance))
    if report:
        report.write(copy.summary, mismatches)
    return copy.summary, mismatches
