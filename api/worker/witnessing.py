"""A server's exchange with its witnesses. It runs in the background, and is logged and counted."""

from collections.abc import Callable
from typing import TypeVar

from api import metrics
from api.logs import describe, log
from api.worker.threads import Threads
from ledger.errors import LedgerError
from ledger.witnesses.policy import Cosignature, WitnessPolicy
from ledger.witnesses.protocol import Failure, Objection
from projections.node import witnessing
from projections.node.node import Node

T = TypeVar("T")


class Witnessing(witnessing.Witnessing):
    def __init__(self, node: Node, policy: WitnessPolicy) -> None:
        super().__init__(node, policy)
        self._threads = Threads(1, "witnessing")
        node.guard.consult_witnesses = None  # no receipt waits for a witness

    async def close(self) -> None:
        await super().close()
        self._threads.close()

    async def in_thread(self, work: Callable[[], T]) -> T:
        return await self._threads.run(work)

    def report_answer(self, name: str, answer: Cosignature | Objection | Failure, *, is_new_trouble: bool) -> None:
        metrics.witness_answers.labels(name, type(answer).__name__.lower()).inc()
        if is_new_trouble and not isinstance(answer, Cosignature):
            log.warning("witness did not cosign", witness=name, detail=answer.why)

    def report_error(self, error: Exception) -> None:
        if isinstance(error, LedgerError):
            log.warning("witnessing failed", code=error.code)
        else:
            log.error("witnessing failed", **describe(error))
