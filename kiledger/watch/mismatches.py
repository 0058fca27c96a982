"""How an answer contradicts the log, with a code and a place for each contradiction."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Final
from urllib.parse import urlencode

import msgspec

from kiledger.watch import routes as r
from kiledger.watch.differences import ABSENT, Difference, differences
from kiledger.watch.expectations import Refused
from kiledger.watch.reference import ReferenceCopy
from kiledger.watch.routes import ROUTES, Question
from ledger.clocks import TOLERANCE
from ledger.errors import Unavailable, at_event
from ledger.times import now
from ledger.tlog.receipt import Receipt
from projections import views
from projections.verify.dossier_format import ProvedEntry

# Members whose code is not their route's.
_CODES: Final[dict[tuple[type, str], str]] = {
    (views.Evidence, "level"): "LEVEL_DIFFERS",
    (views.Evidence, "contested"): "LEVEL_DIFFERS",
    (views.HistoryItem, "level"): "LEVEL_DIFFERS",
    (views.HistoryItem, "contested"): "LEVEL_DIFFERS",
    (views.RunView, "rank"): "RANK_DIFFERS",
    (Receipt, "proof"): "BAD_PROOF",
    (ProvedEntry, "proof"): "BAD_PROOF",
}
_SHOWN_CHARACTERS: Final = 200


class Mismatch(msgspec.Struct, frozen=True):
    code: str
    where: str
    why: str


class _Listed(msgspec.Struct):
    digest: str


def mismatches(copy: ReferenceCopy, question: Question, served: bytes | Refused, expected: object) -> list[Mismatch]:
    if isinstance(served, Refused) or isinstance(expected, Refused):
        return [] if served == expected else [_refusal(copy, question, served, expected)]
    if served == msgspec.json.encode(expected):
        return []
    try:
        document = msgspec.json.decode(served)
    except (msgspec.DecodeError, ValueError, RecursionError) as cause:
        raise Unavailable("NOT_A_LEDGER", question.path, f"did not answer as a ledger does: {cause}") from None
    if question.route == r.RUNS and isinstance(expected, views.Page):
        return list(_of_run_list(copy, question, document, expected))
    found = (each for each in differences(document, expected) if not _is_up_to_the_clock(question, each))
    return [_mismatch(question, _place(copy, question), each) for each in found]


def _of_run_list(
    copy: ReferenceCopy, question: Question, document: Any, expected: views.Page[views.RunView]
) -> Iterator[Mismatch]:
    """Run by run, so that each wrong one is named."""
    try:
        page = msgspec.convert(document, views.Page[_Listed])
    except msgspec.ValidationError:
        yield from (_mismatch(question, question.path, each) for each in differences(document, expected))
        return
    order, wanted = [item.digest for item in page.items], {view.digest: view for view in expected.items}
    served = dict(zip(order, document["items"], strict=True))
    for digest, item in served.items():
        if digest in wanted:
            yield from (
                _mismatch(question, _run_place(copy, digest), each) for each in differences(item, wanted[digest])
            )
    if (order, page.next) == (list(wanted), expected.next):
        return
    invented = [digest for digest in served if copy.last_event_of(digest) is None]
    missing = [digest for digest in wanted if digest not in served]
    if page.next:  # an invented run pushes a true one to the next page
        missing = missing[: max(0, len(missing) - len(invented))]
    for digest in invented:
        yield Mismatch("RUN_INVENTED", f"run {digest[:_SHOWN_CHARACTERS]}", "is listed, but is not in the log")
    if missing and not question.filters:
        yield from (
            Mismatch("RUN_HIDDEN", _run_place(copy, run), "is in the log, but is not listed") for run in missing
        )
    elif not invented:
        why = f"leaves out the run {missing[0]}" if missing else "has other runs, or another order, than the log gives"
        yield Mismatch("SEARCH_DIFFERS", _request(question), why)


def _is_up_to_the_clock(question: Question, difference: Difference) -> bool:
    """In the present, the server's own clock says whether an unanswered request has expired, within reason."""
    rerun = difference.owner
    if question.at is not None or not isinstance(rerun, views.RerunView) or rerun.state == "completed":
        return False
    # The copy goes by the log's time, so a request that is open there may have expired since the last event.
    may_have_expired = datetime.fromisoformat(rerun.expires_at) <= now() + TOLERANCE
    as_if_expired = (difference.member, difference.served) in (("state", "expired"), ("blocked", None))
    return may_have_expired and as_if_expired


def _mismatch(question: Question, where: str, difference: Difference) -> Mismatch:
    code = _CODES.get((type(difference.owner), difference.member), ROUTES[question.route].code)
    member, served, expected = difference.path or "answer", _shown(difference.served), _shown(difference.expected)
    when = f"at size {question.at} " if question.at else ""
    # A run's view is the same in every list that holds it, so that a wrong one is reported once.
    route = "" if question.route in (r.RUN, r.RUNS) else f" in {_request(question)}"
    why = f"{when}the server gives {served} as {member[:_SHOWN_CHARACTERS]}{route}, but the log gives {expected}"
    return Mismatch(code, where, why)


def _refusal(copy: ReferenceCopy, question: Question, served: bytes | Refused, expected: object) -> Mismatch:
    code, where = ROUTES[question.route].code, _place(copy, question)
    if isinstance(served, Refused) and not isinstance(expected, Refused):
        if question.route.startswith((r.RUN, r.COHORT)):
            return Mismatch("RUN_HIDDEN", where, f"is in the log, but the server answers {served.code}")
        code = "SEARCH_DIFFERS" if question.route == r.RUNS else code
    ours, theirs = (each.code if isinstance(each, Refused) else "an answer" for each in (expected, served))
    return Mismatch(code, where, f"the server gives {theirs} for {_request(question)}, but the log gives {ours}")


def _place(copy: ReferenceCopy, question: Question) -> str:
    if question.route == r.RUN:
        return _run_place(copy, question.name)
    if question.route.startswith(r.EVENT) and question.name.isdigit():
        return at_event(int(question.name))
    nouns = {r.RUN: "run", r.COHORT: "cohort", r.KEY: "key", r.EVENT: "event", r.MANIFEST: "manifest"}
    named = (f"{noun} {question.name}" for route, noun in nouns.items() if question.route.startswith(route))
    return next(named, question.path)


def _run_place(copy: ReferenceCopy, run: str) -> str:
    last = copy.last_event_of(run)
    return f"run {run}" if last is None else f"run {run} (last touched by event {last})"


def _request(question: Question) -> str:
    return f"{question.path}?{urlencode(question.parameters, safe=':')}".removesuffix("?")


def _shown(value: Any) -> str:
    text = "nothing" if value is ABSENT else msgspec.json.encode(value).decode()
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…"
