"""The kernel's process: how the referee starts it and calls it, and the loop that runs inside it.

The two talk over a socket that is the process's standard input, since isolation lets nothing else through. Until the
process is given a kernel it runs only our code. From then on, whatever it sends may be a lie.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import IO, Any, Final, NamedTuple

import torch

from kiledger.adapters import FOLDER, exchange
from kiledger.adapters.problem import Failure, Problem

_REPLY_BYTES: Final = 4 << 20
_LOG_BYTES: Final = 8000
_EXIT_WAIT_S: Final = 5
_ANSWERS: Final = "answers"


class Call(NamedTuple):
    answer: Any
    # From before the inputs were revealed until the referee held its own copy of the answer.
    elapsed_ns: int
    # The part of that which the referee itself spent on copying.
    copying_ns: int


class KernelProcess:
    """The referee's end. Each method raises `Failure` if the process reports an error, dies or talks nonsense."""

    def __init__(self, process: "subprocess.Popen[bytes]", connection: Connection, log: IO[bytes]) -> None:
        self._process, self._connection, self._log = process, connection, log
        self._blocks: dict[str, torch.Tensor] = {}
        self._answer_device = "cpu"

    def prepare(self, problem: Problem) -> None:
        self._ask("preparing the problem", "prepare", problem)

    def rehearse(self, answer: Any) -> None:
        """From now on the process gives this answer and computes nothing, so a call's time is all overhead."""
        self._answer_device = next((each.device.type for each in exchange.tensors_in(answer)), "cpu")
        # Twice the room, because some problems accept a wider data type than their reference gives.
        self._share(_ANSWERS, 2 * exchange.answer_bytes(answer), self._answer_device)
        self._ask("the referee's rehearsal", "rehearse", self._reveal(self._prepared((answer,))))

    def run_harness(self, problem: Problem, code: str) -> str:
        return str(self._ask("the harness", "run_harness", problem, code).get("output"))

    def load(self, problem: Problem, code: str) -> None:
        self._ask("loading the kernel", "load", problem, code, status="compile_error")

    def call(self, inputs: tuple[Any, ...]) -> Call:
        packed, block = self._prepared(inputs), self._blocks[_ANSWERS]
        exchange.synchronize()
        start = time.perf_counter_ns()
        description = self._reveal(packed)
        asked = time.perf_counter_ns()
        reply = self._ask("the kernel", "call", description)
        waited_ns = time.perf_counter_ns() - asked
        size = reply.get("bytes")
        held = block[: size if type(size) is int and 0 <= size <= len(block) else 0].to(self._answer_device, copy=True)
        exchange.synchronize()
        elapsed_ns = time.perf_counter_ns() - start
        try:
            answer = exchange.read_answer(reply["answer"], held)
        except Exception:  # whatever a false description causes, it is no answer
            answer = None
        return Call(answer, elapsed_ns, elapsed_ns - waited_ns)

    def last_words(self) -> str:
        """The end of what the process has printed."""
        size = os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), _LOG_BYTES, max(0, size - _LOG_BYTES)).decode(errors="replace")

    def _prepared(self, inputs: tuple[Any, ...]) -> exchange.PackedInputs:
        packed = exchange.PackedInputs(inputs)
        for device, size in packed.sizes.items():
            self._share(device, size, device)
        return packed

    def _reveal(self, packed: exchange.PackedInputs) -> bytes:
        packed.reveal(self._blocks)
        return packed.description

    def _share(self, name: str, size: int, device: str) -> None:
        if name not in self._blocks or len(self._blocks[name]) < size:
            descriptor, size, on_gpu = exchange.new_block(size, device)
            self._blocks[name] = exchange.open_block(os.dup(descriptor), size, on_gpu)
            try:
                self._ask("sharing memory", "share", name, size, on_gpu, descriptor=descriptor)
            finally:
                os.close(descriptor)

    def _ask(
        self, what: str, *order: Any, status: str = "runtime_error", descriptor: int | None = None
    ) -> dict[str, Any]:
        try:
            self._connection.send(order)
            if descriptor is not None:
                send_handle(self._connection, descriptor, self._process.pid)
            reply = dict(json.loads(self._connection.recv_bytes(_REPLY_BYTES)))
        except (EOFError, OSError, ValueError, TypeError, RecursionError):
            self.stop()
            raise Failure(status, f"{what} ended with no answer", self.last_words()) from None
        if "raised" in reply:
            raise Failure(status, f"{what} raised an error", str(reply["raised"]))
        return reply

    def stop(self) -> None:
        self._connection.close()  # which ends the loop inside
        # SIGTERM comes first, because it lets `isolate` kill whatever the kernel has left running.
        for insist in (self._process.terminate, self._process.kill):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_WAIT_S)
            insist()
        self._process.wait()


@contextmanager
def kernel_process(isolate: Sequence[str]) -> Iterator[KernelProcess]:
    """`isolate` are the words to put before the command. What the process prints never reaches standard output."""
    ours, theirs = socket.socketpair()
    with tempfile.TemporaryFile() as log, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        with theirs:
            command = [*isolate, sys.executable, str(FOLDER), "kernel-process", *[scratch] * (not isolate)]
            started = subprocess.Popen(command, stdin=theirs.fileno(), stdout=log, stderr=log)
        process = KernelProcess(started, Connection(ours.detach()), log)
        try:
            yield process
        finally:
            process.stop()
            sys.stderr.write(process.last_words())


class _Inside:
    """The other end: a method for each order of the referee's."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._blocks = connection, dict[str, torch.Tensor]()
        self._kernel: Callable[..., Any] = lambda *_: None

    def prepare(self, problem: Problem) -> None:
        problem.prepare()

    def share(self, name: str, size: int, on_gpu: bool) -> None:
        self._blocks[name] = exchange.open_block(recv_handle(self._connection), size, on_gpu)

    def rehearse(self, description: bytes) -> None:
        (answer,) = exchange.InputsReader(description, self._blocks).load()
        kept = [each.clone() for each in exchange.tensors_in(answer)]
        self._kernel = lambda *_: kept

    def run_harness(self, problem: Problem, code: str) -> dict[str, Any]:
        self._kernel = lambda *_: None
        torch.cuda.empty_cache()
        return {"output": problem.run_harness(code)}

    def load(self, problem: Problem, code: str) -> None:
        self._kernel = problem.load(code)

    def call(self, description: bytes) -> dict[str, Any]:
        answer = self._kernel(*exchange.InputsReader(description, self._blocks).load())
        exchange.synchronize()  # an honest kernel may use streams of its own
        return exchange.write_answer(answer, self._blocks[_ANSWERS])


def main() -> None:
    """The loop inside. Isolation gives it a scratch folder; without isolation, its argument names one."""
    connection = Connection(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.chdir(sys.argv[1] if sys.argv[1:] else tempfile.mkdtemp())
    inside = _Inside(connection)
    with suppress(EOFError, ConnectionError):
        while True:
            order, *arguments = connection.recv()
            try:
                reply = getattr(inside, order)(*arguments) or {}
            except BaseException:  # a kernel may raise SystemExit
                reply = {"raised": traceback.format_exc()[-_LOG_BYTES:]}
                print(reply["raised"], file=sys.stderr)
            connection.send_bytes(json.dumps(reply).encode())
    sys.stdout.flush()
    os._exit(0)  # threads that the kernel left behind must not keep the process alive
