"""How a server's answer differs from the expected one.

`differences` compares JSON with a view, member by member. `mismatches` gives each difference an error code and a
place. `hash_mismatches` and `tile_mismatches` do the same for the Merkle tree.
"""

from collections.abc import Iterator
from datetime import datetime
from functools import cache
from itertools import product
from typing import Any, Final
from urllib.parse import urlencode

import msgspec

from kiledger.client.client import LedgerClient
from kiledger.watch import questions as r
from kiledger.watch.expectations import ROUTES, Refused, parameters_of
from kiledger.watch.questions import Question
from kiledger.watch.reference import ReferenceCopy
from ledger.errors import Tampering, Unavailable, at_event
from ledger.limits import PAGE_ITEMS
from ledger.times import TOLERANCE, now
from ledger.tlog import merkle, tiles
from ledger.tlog.receipt import Receipt
from projections import views
from projections.changes import Change, RunState
from projections.verify.dossier_format import ProvedEntry
from projections.wire import ProvedEvent

ABSENT: Final = msgspec.UNSET

# A server of an earlier release lacks these members, so they are compared only if they are present.
ADDED_SINCE_1_0: Final = frozenset(
    {
        *product([views.RunView], ["siblings", "serving"]),
        (views.Totals, "standing"),
        (views.LedgerView, "previous_keys"),
        (views.LedgerView, "quorum"),
        (views.ManifestStatus, "manifest"),
        (views.ReportView, "resolution"),
        *product((views.RankedRun, views.RecordRun), ["contested"]),
        *product((views.EventView, ProvedEvent), ["approved_by"]),
        *product((views.HistoryItem, views.AttestationView, views.ReportView, views.KeyView), ["vouched", "banned"]),
        (views.RerunView, "blocked"),
        (views.RerunView, "environment"),
        (views.RerunView, "software_differences"),
        *product([views.RerunView], ["checks", "description", "output_digest"]),
        *product([views.RerunView], ["repeats", "repeats_ns", "applied_tolerance", "explanation", "voided_by"]),
        (RunState, "failed_rerun"),
        (Change, "about"),
    }
)
# Sentences for people, which another release may word otherwise.
_WORDING: Final = frozenset(
    {(views.Reason, "detail"), (views.Evidence, "next_step"), (views.RerunView, "explanation"), (Change, "summary")}
)
# A difference in one of these members has its own error code, in place of the route's.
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

_fields = cache(msgspec.structs.fields)


class Difference(msgspec.Struct, frozen=True):
    # Such as `items[3].evidence.level`.
    path: str
    # The innermost view that holds the place, and its member there.
    owner: object
    member: str
    served: Any
    expected: Any


class Mismatch(msgspec.Struct, frozen=True):
    code: str
    where: str
    why: str


class _Listed(msgspec.Struct):
    digest: str


def differences(
    served: Any, expected: Any, path: str = "", owner: object = None, member: str = ""
) -> Iterator[Difference]:
    """A view may have gained members in a later release. A plain mapping, such as a manifest, may not."""
    if isinstance(expected, msgspec.Struct) and isinstance(served, dict):
        yield from _of_view(served, expected, path)
    elif isinstance(expected, dict) and isinstance(served, dict):
        may_gain = bool(expected) and (type(owner), member) == (views.HistoryItem, "details")
        for name in expected if may_gain else expected | served:
            inner = f"{path}.{name}".removeprefix(".")
            yield from differences(served.get(name, ABSENT), expected.get(name, ABSENT), inner, owner, member)
    elif isinstance(expected, list | tuple) and isinstance(served, list):
        # Report only the first item that differs, because after a missing item all the rest would.
        for place in range(max(len(served), len(expected))):
            pair = (items[place] if place < len(items) else ABSENT for items in (served, expected))
            if found := list(differences(next(pair), next(pair), f"{path}[{place}]", owner, member)):
                yield from found
                return
    else:
        plain = expected if expected is ABSENT else msgspec.to_builtins(expected)
        if served != plain or isinstance(served, bool) != isinstance(plain, bool):
            yield Difference(path, owner, member, served, plain)


def _of_view(served: dict[str, Any], view: msgspec.Struct, path: str) -> Iterator[Difference]:
    shape = type(view)
    for field in _fields(shape):
        found, expected = served.get(field.encode_name, ABSENT), getattr(view, field.name)
        if found is ABSENT and (shape, field.name) in ADDED_SINCE_1_0:
            continue
        if found is ABSENT and view.__struct_config__.omit_defaults and expected == field.default:
            continue
        if (shape, field.name) in _WORDING and isinstance(found, str) and isinstance(expected, str):
            continue
        yield from differences(found, expected, f"{path}.{field.encode_name}".removeprefix("."), view, field.name)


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
    found = (each for each in differences(document, expected) if not _is_explained_by_expiry(question, each))
    return [_mismatch(question, _place(copy, question), each) for each in found]


def _of_run_list(
    copy: ReferenceCopy, question: Question, document: Any, expected: views.Page[views.RunView]
) -> Iterator[Mismatch]:
    """Compare a list of runs one by one, so that each wrong run is named."""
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


def _is_explained_by_expiry(question: Question, difference: Difference) -> bool:
    """Without `at`, the server's clock decides whether an open rerun request has expired, within a tolerance."""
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
    nouns = {
        r.RUN: "run",
        r.COHORT: "cohort",
        r.SERVING_COHORT: "serving cohort",
        r.KEY: "key",
        r.EVENT: "event",
        r.MANIFEST: "manifest",
    }
    named = (f"{noun} {question.name}" for route, noun in nouns.items() if question.route.startswith(route))
    return next(named, question.path)


def _run_place(copy: ReferenceCopy, run: str) -> str:
    last = copy.last_event_of(run)
    return f"run {run}" if last is None else f"run {run} (last touched by event {last})"


def _request(question: Question) -> str:
    return f"{question.path}?{urlencode(parameters_of(question), safe=':')}".removesuffix("?")


def _shown(value: Any) -> str:
    text = "nothing" if value is ABSENT else msgspec.json.encode(value).decode()
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…"


def hash_mismatches(client: LedgerClient, copy: ReferenceCopy) -> Iterator[Mismatch]:
    served = client.http.items("/v1/hashes", bytes)
    for start in range(0, copy.size, PAGE_ITEMS):
        with copy.reading() as reader:
            expected = reader.log.stored_hashes(start, min(start + PAGE_ITEMS, copy.size))
        for index, hashes in enumerate(expected, start):
            if next(served, None) != hashes:
                why = "the server holds a tree hash that the leaves do not give"
                yield Mismatch("STORED_HASH_WRONG", at_event(index), why)


def tile_mismatches(client: LedgerClient, copy: ReferenceCopy) -> Iterator[Mismatch]:
    for tile in tiles.tiles_of(copy.size):
        try:
            served = client.tile(tile)
        except Tampering as fault:
            yield Mismatch(fault.code, fault.where, fault.why)
            continue
        with copy.reading() as reader:
            expected = reader.log.tile(tile, copy.size)
        if served != expected:
            split = tiles.unpack_bundle if tile.level is None else merkle.split_hashes
            pairs = zip(tile.nodes, split(served), split(expected), strict=False)
            node = next((node for node, theirs, ours in pairs if theirs != ours), tile.nodes[-1])
            yield Mismatch("BAD_TILE", tile.path, f"differs from the log at event {merkle.last_leaf(node)}")
