"""Turns every failure into an RFC 9457 problem document, or into an error page for a browser."""

from http import HTTPStatus
from typing import Any, Final

from litestar import Request, Response
from litestar.exceptions import HTTPException, ValidationException

from api.logs import describe, log
from api.pages.rendering import error_page
from api.public_url import path_prefix
from ledger.errors import LedgerError, Refusal
from projections.wire import PROBLEM_TYPE, Problem, problem, problem_of

AnyRequest = Request[Any, Any, Any]

# Routes that serve pages set this in their `opt`.
PAGE_OPTION: Final = "page"


def diagnose(request: AnyRequest, error: Exception) -> Problem:
    """Describe an error for the caller. An error that is not the caller's fault is also logged."""
    scope: Any = request.scope
    if isinstance(error, LedgerError):
        found = problem_of(error)
        if not isinstance(error, Refusal):
            log.warning("unavailable", request_id=scope["request_id"], code=error.code, detail=found.detail)
        if error.code == "DATABASE_UNAVAILABLE":  # the database's host and user go only to the server's log
            found = problem(503, error.code, "database", "cannot answer now; it is safe to try again", 1)
        if error.code == "STORE_UNAVAILABLE":  # and so does the store's address
            found = problem(503, error.code, "the artifact store", "cannot answer now; it is safe to try again", 1)
    elif isinstance(error, ValidationException):
        first = error.extra[0] if isinstance(error.extra, list) and error.extra else {}
        where, why = _name_in_url(request, str(first.get("key", "query"))), str(first.get("message", error.detail))
        found = problem(422, "INVALID_PARAMETER", where, why)
    elif isinstance(error, HTTPException) and error.status_code < 500:
        found = problem(error.status_code, HTTPStatus(error.status_code).name, scope["path"], error.detail)
    else:
        log.error("failed", request_id=scope["request_id"], **describe(error))
        why = f"hit an internal error; report it to the operator and quote the request id {scope['request_id']}"
        found = problem(500, "INTERNAL_ERROR", "server", why)
    scope["problem_code"] = found.code
    return found


def _name_in_url(request: AnyRequest, argument: str) -> str:
    """Litestar names a handler's argument, which is `kind` for `?type=` since Python has a `type` of its own."""
    handler = request.scope.get("route_handler")
    field = handler.parsed_fn_signature.parameters.get(argument) if handler else None
    return getattr(field and field.kwarg_definition, "name", None) or argument


def problem_headers(found: Problem, error: Exception) -> dict[str, str]:
    headers = {"Cache-Control": "no-store", **(getattr(error, "headers", None) or {})}
    if found.retry_after is not None:
        headers["Retry-After"] = str(found.retry_after)
    return headers


def answer_problem(request: AnyRequest, error: Exception) -> Response[Problem] | Response[str]:
    found = diagnose(request, error)
    headers = problem_headers(found, error)
    if _wants_page(request):
        return error_page(found, headers, prefix=path_prefix(request))
    return Response(found, status_code=found.status, media_type=PROBLEM_TYPE, headers=headers)


def _wants_page(request: AnyRequest) -> bool:
    """Use the route's own option. If no route matched, a browser gets a page for any path outside /v1."""
    if handler := request.scope.get("route_handler"):
        return bool(handler.opt.get(PAGE_OPTION))
    return request.scope["path"].split("/")[1:2] != ["v1"] and "text/html" in request.headers.get("accept", "")
