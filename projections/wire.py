"""The bodies that exist only in HTTP, and the mapping between errors and statuses, for server and client."""

from http import HTTPStatus
from typing import Annotated, Final

import msgspec

from ledger import errors
from ledger.limits import PAGE_ITEMS
from ledger.manifests.fields import Digest
from ledger.shapes import Strict
from ledger.tlog.receipt import Receipt
from projections.views import EventView, View

PROBLEM_TYPE: Final = "application/problem+json"
_STATUSES: Final[dict[type[errors.LedgerError], int]] = {
    errors.Malformed: 400,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.Gone: 410,
    errors.TooLarge: 413,
    errors.Invalid: 422,
    errors.RateLimited: 429,
    errors.Unavailable: 503,
}


class Problem(View, frozen=True, omit_defaults=True):
    """An RFC 9457 problem document. Programs match on `code`; `where` is the place at fault."""

    type: str
    title: str
    status: int
    code: str
    where: str
    detail: str
    retry_after: int | None = None


class BatchItem(View, frozen=True, omit_defaults=True):
    status: int
    receipt: Receipt | None = None
    problem: Problem | None = None


class BatchReply(View, frozen=True):
    items: list[BatchItem]


class ProvedEvent(EventView, frozen=True):
    receipt: Receipt


class ManifestQuery(Strict):
    digests: Annotated[list[Digest], msgspec.Meta(max_length=PAGE_ITEMS)]
    # Also give the manifests themselves, for as many as fit one answer.
    documents: bool = False


class ArtifactQuery(Strict):
    digests: Annotated[list[Digest], msgspec.Meta(max_length=PAGE_ITEMS)]


class Uploaded(View, frozen=True):
    digest: str


class SealSignature(Strict):
    # One signature line of a signed note.
    signature: Annotated[str, msgspec.Meta(max_length=1000)]


class LogSize(View, frozen=True):
    size: int


class Health(View, frozen=True, omit_defaults=True):
    status: str
    warnings: list[str] = msgspec.field(default_factory=list)


def problem(status: int, code: str, where: str, why: str, retry_after: int | None = None) -> Problem:
    # Messages quote their input, which may hold half a surrogate pair.
    where, why = (text[:2000].encode(errors="replace").decode() for text in (where, why))
    return Problem("about:blank", HTTPStatus(status).phrase, status, code, where, f"{where}: {why}", retry_after)


def problem_of(error: errors.LedgerError) -> Problem:
    """Anything that is not the caller's fault, such as damage to the database, is a 503."""
    status = _STATUSES.get(type(error), 503)
    wait = error.retry_after_s if isinstance(error, errors.RateLimited) else 1 if status == 503 else None
    return problem(status, error.code, error.where, error.why, wait)


def error_of(found: Problem) -> errors.LedgerError:
    why = found.detail.removeprefix(f"{found.where}: ")
    if found.status == 429:
        return errors.RateLimited(found.code, found.where, why, found.retry_after or 60)
    fallback = errors.Unavailable if found.status >= 500 else errors.Refusal
    kind = next((kind for kind, status in _STATUSES.items() if status == found.status), fallback)
    return kind(found.code, found.where, why)
