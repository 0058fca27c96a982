"""Sends checkpoints to the witnesses and stops a node from signing if they have seen a different log.

A server keeps doing so in the background. Any other writer on the data folder asks once before it signs.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Final, TypeVar

import httpx
import msgspec
from cachetools import LRUCache

from ledger.errors import LedgerError
from ledger.files.atomic import write_atomically
from ledger.limits import KIB
from ledger.store.log import Log, WitnessedHead, keep_witnessed
from ledger.times import now
from ledger.tlog import merkle
from ledger.tlog.checkpoint import Checkpoint
from ledger.witnesses.policy import Cosignature, Witness, WitnessPolicy, quorum_time
from ledger.witnesses.protocol import Failure, HoldsSize, Objection, read_answer, request_body

if TYPE_CHECKING:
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


def ask_once(node: "Node", policy: WitnessPolicy) -> None:
    async def ask() -> None:
        witnessing = Witnessing(node, policy)
        try:
            await witnessing.ask_first()
        finally:
            await witnessing.close()

    with ThreadPoolExecutor(1) as thread:  # the caller's thread may be running an event loop of its own
        thread.submit(asyncio.run, ask()).result()


class Witnessing:
    def __init__(self, node: "Node", policy: WitnessPolicy) -> None:
        self._node, self._policy = node, policy
        self._http = httpx.AsyncClient(timeout=None)
        self._asked = {name for name, each in policy.witnesses.items() if each.url}
        # A quorum must sign the same checkpoint, so one is offered until it has a quorum or `_ANSWER_S` has passed.
        self._offered: tuple[Checkpoint, float] | None = None
        self._busy: dict[str, asyncio.Task[None]] = {}
        # For each witness, these hold the size that it last reported, when it last cosigned, and its latest problem.
        self._sizes: dict[str, int] = {}
        self._cosigned_at: dict[str, float] = {}
        self._trouble: dict[str, Objection | Failure] = {**self._saved_objections()}
        self._collected = LRUCache[Checkpoint, dict[str, Cosignature]](32)
        self._tell_guard()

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

    # A server replaces the next three, to use a thread of its own and to report what happens.

    async def in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    def report_answer(self, name: str, answer: Cosignature | Objection | Failure, *, is_new_trouble: bool) -> None:
        """A command reports only what stops it, and the guard does that."""

    def report_error(self, error: Exception) -> None:
        """An outage is met again, and reported, by the append itself."""
        if not isinstance(error, LedgerError):
            raise error

    async def _round(self, wait_s: float) -> None:
        self._busy = {name: task for name, task in self._busy.items() if not task.done()}
        if self._offered is None or not self._awaits_quorum(*self._offered):
            self._offered = await self._newest(), time.monotonic()
        checkpoint = self._offered[0]
        due = [each for each in self._policy.witnesses.values() if self._is_due(each, checkpoint)]
        tasks = {each.name: asyncio.create_task(self._submit(each, checkpoint)) for each in due}
        self._busy |= tasks
        if tasks:
            done, _ = await asyncio.wait(tasks.values(), timeout=wait_s)
            await asyncio.gather(*done)  # raises what `report_error` let through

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
            self.report_error(outage)
        except Exception as bug:
            self.report_error(bug)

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
        status = response.status_code
        return read_answer(status, body, witness=witness, old_size=old_size, checkpoint=checkpoint, moment=now())

    def _note(self, name: str, answer: Cosignature | Objection | Failure) -> None:
        """Record an answer. A witness's objection stands until it cosigns again, even if it stops answering."""
        before, objected = self._trouble.get(name), self._objections()
        if isinstance(answer, Cosignature):
            self._trouble.pop(name, None)
            self._cosigned_at[name] = time.monotonic()
        elif isinstance(answer, Objection) or not isinstance(before, Objection):
            self._trouble[name] = answer
        self._tell_guard()
        if self._objections() != objected:
            with suppress(OSError):  # the guard refuses to sign while the folder cannot be written
                write_atomically(self._node.home.objections_file, msgspec.json.encode(self._objections()))
        is_new_trouble = self._trouble.get(name) is answer and type(answer) is not type(before)
        self.report_answer(name, answer, is_new_trouble=is_new_trouble)

    def _objections(self) -> dict[str, Objection]:
        return {name: found for name, found in self._trouble.items() if isinstance(found, Objection)}

    def _saved_objections(self) -> dict[str, Objection]:
        """Those that another process on this folder met. They still stand if the witnesses are out of reach now."""
        with suppress(OSError, msgspec.DecodeError):
            saved = msgspec.json.decode(self._node.home.objections_file.read_bytes(), type=dict[str, Objection])
            return {name: saved[name] for name in self._asked & saved.keys()}
        return {}

    def _tell_guard(self) -> None:
        objections = self._objections()
        has_quorum_left = self._policy.is_met_by(self._asked - objections.keys())
        reasons = "; ".join(f"{name} {found.why}" for name, found in sorted(objections.items()))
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

        return await self.in_thread(run)
