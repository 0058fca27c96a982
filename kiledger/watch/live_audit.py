"""Auditing a live server: its export first, and then its answers."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryDirectory

from kiledger.auditing import replay_export
from kiledger.client.client import LedgerClient
from kiledger.watch.server_audit import Mismatch, ServerAudit
from ledger.files.source import InputFile
from projections.verify.audit import AuditSummary, summarise
from projections.verify.earlier import EarlierProof

# Opens a labelled stage of the work, and gives a function of (done, total).
Stages = Callable[[str], AbstractContextManager[Callable[[int, int], None]]]


def audit_server(
    client: LedgerClient, against: Sequence[EarlierProof], stage: Stages
) -> tuple[AuditSummary, list[Mismatch]]:
    """Raises `Tampering` if the log is at fault. Where only the server's answers are, it gives each mismatch."""
    seen = {"the checkpoint last seen at this address": client.newest, "/checkpoint": client.unproved_checkpoint()}
    earlier = [*against, *(EarlierProof(name, checkpoint) for name, checkpoint in seen.items() if checkpoint)]
    server = ServerAudit(client)
    with TemporaryDirectory() as folder:
        copy = Path(folder) / "export"
        with copy.open("wb") as file:
            file.writelines(client.http.download("/v1/export"))
        with stage("Auditing") as advance:
            replay, checkpoint = replay_export(
                InputFile(copy), client.log_key, earlier, observe=server.observe, progress=advance
            )
    client.remember(checkpoint)
    with stage("Comparing with the server") as advance:
        return summarise(replay, client.log_key), server.compare(replay, advance)
