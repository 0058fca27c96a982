"""What an adapter gives the referee: a problem's inputs, reference and tolerance, and the way to run its harness."""

import math
import pickle
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final

from kiledger.adapters import FOLDER

WRONG_ANSWERS: Final = ("incorrect_numerical", "incorrect_shape", "incorrect_dtype")


class Failure(Exception):
    """The kernel seems to have failed.

    `why` is in our own words and is published. `message` comes from the kernel's process and never is.
    """

    def __init__(self, status: str, why: str, message: str = "") -> None:
        super().__init__(why)
        self.status, self.why, self.message = status, why, message


class Doubt(Exception):
    """Why the figures cannot count as a pass, although nothing shows that the kernel failed."""


@dataclass(frozen=True)
class Timing:
    """What the harness says about one case. Only numbers are taken from it, so no text of a kernel's is published."""

    mean_ns: float
    lowest_ns: float | None = None
    highest_ns: float | None = None
    deviation_ns: float | None = None
    calls: int | None = None

    def __post_init__(self) -> None:
        stated = [each for each in vars(self).values() if each is not None]
        if not all(math.isfinite(each) and 0 <= each < 2**53 for each in stated) or self.mean_ns < 1:
            raise Doubt("the harness gave a figure that is not a time")
        lowest = self.mean_ns if self.lowest_ns is None else self.lowest_ns
        highest = self.mean_ns if self.highest_ns is None else self.highest_ns
        if not lowest - 1 <= self.mean_ns <= highest + 1:
            raise Doubt("the harness's mean lies outside its own minimum and maximum")


@dataclass(frozen=True)
class Report:
    """A pass, by the harness's word: a timing for each case, and the names of the flags that it raised."""

    timings: Sequence[Timing]
    flags: Sequence[str] = field(default=())


class Problem(ABC):
    """It is pickled and sent to the kernel's process, so it must hold nothing of the job and no loaded module.

    `code` is the kernel, in the form that the harness takes.
    """

    # In the adapter's process, which never loads `code`.

    @property
    @abstractmethod
    def case_count(self) -> int: ...

    @property
    @abstractmethod
    def reference_code(self) -> str:
        """The reference, written as a kernel. The control run takes it in place of `code`."""

    @abstractmethod
    def draw(self, case: int, seed: int) -> tuple[Any, ...]:
        """The arguments for one call."""

    @abstractmethod
    def reference(self, case: int, inputs: tuple[Any, ...]) -> Any:
        """The right answer: a tensor, a number, or lists and tuples of those."""

    @abstractmethod
    def accepts(self, case: int, inputs: tuple[Any, ...], answer: Any) -> bool:
        """Whether the answer is right, by the problem's own tolerance."""

    @abstractmethod
    def read_report(self, output: str) -> Report:
        """Reads what `run_harness` returned, which the kernel may have written. Raises `Failure` or `Doubt`."""

    @abstractmethod
    def write_result(self, report: Report) -> str:
        """The report in the harness's own format, which the runner reads."""

    # In the kernel's process, whose working directory is a scratch folder.

    def prepare(self) -> None:  # noqa: B027 (most problems need nothing)
        """Called first, to make the classes of the inputs importable."""

    @abstractmethod
    def run_harness(self, code: str) -> str:
        """Has the harness check and time the kernel. It must load the kernel in another process than this one."""

    @abstractmethod
    def load(self, code: str) -> Callable[..., Any]:
        """The kernel, as a function of what `draw` gives."""


def in_fresh_process(function: Callable[..., str], *arguments: Any) -> str:
    """For a harness that is a library. A kernel that registers an operator cannot be loaded twice in one process."""
    with tempfile.TemporaryDirectory() as folder:
        call = Path(folder, "call")
        call.write_bytes(pickle.dumps((function, arguments)))
        subprocess.run([sys.executable, FOLDER, "problem", call])
        returned = call.with_name("returned")
        return returned.read_text(errors="replace") if returned.exists() else ""


def main() -> None:
    """The fresh process."""
    call = Path(sys.argv[1])
    function, arguments = pickle.loads(call.read_bytes())
    call.with_name("returned").write_text(function(*arguments))
