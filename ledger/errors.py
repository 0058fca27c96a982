"""Every failure has a stable code, a place and a reason.

The classes keep bad input, evidence of tampering and outages apart. The API turns them into HTTP
statuses and the command line into exit codes, each in one place.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self


class LedgerError(Exception):
    def __init__(self, code: str, where: str, why: str) -> None:
        super().__init__(code, where, why)
        self.code, self.where, self.why = code, where, why

    def __str__(self) -> str:
        return f"{self.where}: {self.why} [{self.code}]"

    def within(self, place: str) -> Self:
        """The same error, placed inside a file or another container."""
        self.where = f"{place}: {self.where}" if self.where else place
        self.args = (self.code, self.where, self.why)
        return self


class Refusal(LedgerError):
    """The ledger rejected the request and changed nothing."""


class Malformed(Refusal):
    """The input cannot be parsed, or its signature is wrong."""


class Forbidden(Refusal):
    """The signer lacks the authority."""


class NotFound(Refusal):
    """The request names something that the ledger does not hold."""


class Conflict(Refusal):
    """The request conflicts with what the log already says."""


class Gone(Refusal):
    """The request names an artifact that a maintainer has erased."""


class TooLarge(Refusal):
    """The input exceeds one of the bounds in `ledger.limits`."""


class Invalid(Refusal):
    """The input can be parsed, but it breaks a rule."""


class RateLimited(Refusal):
    def __init__(self, code: str, where: str, why: str, retry_after_s: int = 60) -> None:
        super().__init__(code, where, why)
        self.retry_after_s = retry_after_s


class Unreadable(LedgerError):
    """A file or an argument that cannot be used."""


class NeedsUpgrade(LedgerError):
    """The data is newer than this program. That does not mean that the data is wrong."""


class Unavailable(LedgerError):
    """A server or database cannot answer now. Sending the same event again is always safe."""


class Tampering(LedgerError):
    """A proof, a signature or a rule does not hold for something that the log vouched for."""

    def __init__(self, code: str, where: str, why: str, evidence: dict[str, Any] | None = None) -> None:
        super().__init__(code, where, why)
        self.evidence = evidence or {}


@contextmanager
def errors_within(file: str) -> Iterator[None]:
    """Put the file's name in front of each error's location, unless the error is about the file itself."""
    try:
        yield
    except LedgerError as error:
        raise (error if error.where == file else error.within(file)) from None


def at_event(index: int) -> str:
    return f"event {index}"
