"""Sends checkpoints to the witnesses in the background, and stops appends if they have seen a different log."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Final, TypeVar

import httpx
from cachetools import LRUCache

from api import metrics
from api.logs import describe, log
from api.worker.threads import Threads
from ledger.errors import LedgerError
from ledger.limits import KIB
from ledger.store.log import Log, WitnessedHead, keep_witnessed
from ledger.tlog import merkle
from ledger.tlog.checkpoint import Checkpoint
from ledger.witnesses.policy import Cosignature, Witness, WitnessPolicy, quorum_time
from ledger.witnesses.protocol import Failure, HoldsSize, Objection, read_answer, request_body
from projections.node.node import Node

T = TypeVar("T")

_FIRST_ROUND_S: Final = 5
# A round ends early once all have answered. A witness that is still busy is left out of the next.
_ROUND_S: Final = 2
_PAUSE_S: Final = 1
_ANSWER_S: Final = 15
_ANSWER_BYTES: Final = 128 * KIB
# Another node may send a witness a newer checkpoint between two of our requests.
_ATTEMPTS: Final = 4
# An idle log's checkpoint is sent again, so that readers can tell an idle log from one that hides its growth.
_REFRESH_S: Final = 300


class Witnessing:
    def __init__(self, node: Node, policy: WitnessPolicy) -> None:
        self._node, self._policy = node, policy
        self._http, self._threads = httpx.AsyncClient(timeout=None), Threads(1, "witnessing")
        self._asked = {name for name, each in policy.witnesses.items() if each.url}
        # A quorum must sign the same checkpoint, so one is offered until it has a quorum or `_ANSWER_S` has passed.
        self._offered: tuple[Checkpoint, float] | None = None
        self._busy: dict[str, asyncio.Task[None]] = {}
        # For each witness, these hold the size that it last reported, when it last cosigned, and its latest problem.
        self._sizes: dict[str, int] = {}
        self._cosigned_at: dict[str, float] = {}
        self._trouble: dict[str, Objection | Failure] = {}
        self._collected = LRUCache[Checkpoint, dict[str, Cosignature]](32)

    async def ask_first(self) -> None:
        """Ask before the first append, because a new node has no checkpoint of its own to check the database with."""
        with suppress(LedgerError):  # the guard or the database then refuses the append itself
            await self._round(_FIRST_ROUND_S)

    async def keep_sending(self) -> None:
        while True:
            await asyncio.sleep(_PAUSE_S)
            with suppress(LedgerError):  # /readyz reports it
                await self._round(_ROUND_S)

    async def close(self) -> None:
        for task in self._busy.values():
            task.cancel()
        await asyncio.gather(*self._busy.values(), return_exceptions=True)
        await self._http.aclose()
        self._threads.close()

    async def _round(self, wait_s: float) -> None:
        self._busy = {name: task for name, task in self._busy.items() if not task.done()}
        if self._offered is None or not self._awaits_quorum(*self._offered):
            self._offered = await self._newest(), time.monotonic()
        checkpoint = self._offered[0]
        due = [each for each in self._policy.witnesses.values() if self._is_due(each, checkpoint)]
        tasks = {each.name: asyncio.create_task(self._submit(each, checkpoint)) for each in due}
        self._busy |= tasks
        if tasks:
            await asyncio.wait(tasks.values(), timeout=wait_s)

    def _awaits_quorum(self, checkpoint: Checkpoint, since: float) -> bool:
        cosigned = self._collected.get(checkpoint, {}).keys()
        may_follow = {
            name for name in self._asked - self._trouble.keys() if self._sizes.get(name, 0) <= checkpoint.size
        }
        is_in_reach = self._policy.is_met_by(cosigned | may_follow) and time.monotonic() - since < _ANSWER_S
        return is_in_reach and not self._policy.is_met_by(cosigned)

    def _is_due(self, witness: Witness, checkpoint: Checkpoint) -> bool:
        name = witness.name
        if witness.url is None or name in self._busy:
            return False
        has_cosigned = name in self._collected.get(checkpoint, {}) and name not in self._trouble
        return not has_cosigned or time.monotonic() - self._cosigned_at[name] > _REFRESH_S

    async def _submit(self, witness: Witness, checkpoint: Checkpoint) -> None:
        try:
            checkpoint, answer = await self._exchange(witness, checkpoint)
            self._note(witness.name, answer)
            if isinstance(answer, Cosignature):
                await self._collect(checkpoint, witness.name, answer)
        except LedgerError as outage:
            self._trouble.setdefault(witness.name, Failure(outage.why))  # so that it is asked again
            log.warning("witnessing failed", code=outage.code)
        except Exception as bug:
            log.error("witnessing failed", **describe(bug))

    async def _exchange(
        self, witness: Witness, checkpoint: Checkpoint
    ) -> tuple[Checkpoint, Cosignature | Objection | Failure]:
        """Return the witness's final answer, with the checkpoint that it refers to."""
        for _ in range(_ATTEMPTS):
            held = self._sizes.get(witness.name, 0)
            answer = await self._post(witness, held if held <= checkpoint.size else 0, checkpoint)
            if not isinstance(answer, HoldsSize):
                if isinstance(answer, Cosignature):
                    self._sizes[witness.name] = checkpoint.size
                return checkpoint, answer
            self._sizes[witness.name] = answer.size
            if answer.size > checkpoint.size:
                # Another node may have appended since our checkpoint was read, so read the head again.
                checkpoint = await self._newest()
            if answer.size > checkpoint.size:
                why = f"has cosigned {answer.size} events, and the database holds {checkpoint.size}"
                return checkpoint, Objection(why)
        return checkpoint, Failure("names another size each time")

    async def _post(
        self, witness: Witness, old_size: int, checkpoint: Checkpoint
    ) -> Cosignature | HoldsSize | Objection | Failure:
        proof = await self._with_log(lambda stored: merkle.prove_consistency(old_size, checkpoint.size, stored.nodes))
        url, body = f"{(witness.url or '').rstrip('/')}/add-checkpoint", b""
        request = self._http.stream(
            "POST", url, content=request_body(old_size, proof, checkpoint), headers={"Accept-Encoding": "identity"}
        )
        try:
            async with asyncio.timeout(_ANSWER_S), request as response:
                async for chunk in response.aiter_raw():
                    if len(body := body + chunk) > _ANSWER_BYTES:
                        return Failure("gave too long an answer")
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as cause:
            return Failure(f"gave no answer ({type(cause).__name__})")
        return read_answer(response.status_code, body, witness=witness, old_size=old_size, checkpoint=checkpoint)

    def _note(self, name: str, answer: Cosignature | Objection | Failure) -> None:
        """Record an answer. A witness's objection stands until it cosigns again, even if it stops answering."""
        metrics.witness_answers.labels(name, type(answer).__name__.lower()).inc()
        before = self._trouble.get(name)
        if isinstance(answer, Cosignature):
            self._trouble.pop(name, None)
            self._cosigned_at[name] = time.monotonic()
        elif isinstance(answer, Objection) or not isinstance(before, Objection):
            self._trouble[name] = answer
            if type(answer) is not type(before):
                log.warning("witness did not cosign", witness=name, detail=answer.why)
        objections = {each: found for each, found in self._trouble.items() if isinstance(found, Objection)}
        has_quorum_left = self._policy.is_met_by(self._asked - objections.keys())
        reasons = "; ".join(f"{each} {found.why}" for each, found in sorted(objections.items()))
        self._node.guard.objection = None if has_quorum_left else reasons

    async def _collect(self, checkpoint: Checkpoint, name: str, cosignature: Cosignature) -> None:
        found = self._collected[checkpoint] = {**self._collected.get(checkpoint, {}), name: cosignature}
        if cosigned_at := quorum_time(self._policy, found):
            text = checkpoint.text + "".join(found[each].line for each in sorted(found))
            head = WitnessedHead(checkpoint.size, cosigned_at, text)
            await self._with_log(lambda stored: keep_witnessed(stored.session, head))

    async def _newest(self) -> Checkpoint:
        return await self._with_log(lambda stored: self._node.guard.checked_head(stored)[1])

    async def _with_log(self, work: Callable[[Log], T]) -> T:
        def run() -> T:
            with self._node.database.read() as session:
                return work(Log(session))

        return await self._threads.run(run)
