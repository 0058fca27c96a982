"""Auditing a live server: replay its export into a reference copy, and then compare its answers with the copy's.

The log may grow meanwhile, so when an answer differs, the copy first catches up. If the log has grown, the question is
asked again at the export's size. If a note was erased, which changes the answer at every size, it is simply asked
again. A note can be erased only once, so this ends.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING, Final

import msgspec

from kiledger.arguments import input_file
from kiledger.artifacts.transfer import look_up
from kiledger.client.client import LedgerClient
from kiledger.watch import questions as r
from kiledger.watch.auditor import SealChecker, served_seals, serves_seals
from kiledger.watch.differences import Mismatch, hash_mismatches, mismatches, tile_mismatches
from kiledger.watch.expectations import ROUTES, Refused, expected_answer, parameters_of
from kiledger.watch.questions import SAMPLE, Question, Questions
from kiledger.watch.reference import ReferenceCopy, reference_copy
from ledger.errors import Conflict, Invalid, LedgerError, NotFound, Tampering, Unavailable, at_event
from ledger.events.predicates import includes
from ledger.limits import DOSSIER_BYTES
from projections.queries.artifacts import every_artifact
from projections.rules.ranking import Entrant
from projections.verify.against import EarlierProof, read_earlier
from projections.verify.replay import Applied, LogReplay
from projections.verify.summary import AuditSummary

if TYPE_CHECKING:
    from kiledger.report.page import Report

# Opens a labelled stage of the work, and gives a function of (done, total).
Stages = Callable[[str], AbstractContextManager[Callable[[int, int], None]]]
# A cohort's entrants with their ranks. Release 1.0 offered this name.
Order = list[tuple[int, Entrant]]

_THREADS: Final = 3
_ASKED_AHEAD: Final = 6
# A server answers with these codes when its database is damaged.
_DAMAGE: Final = frozenset({"PROJECTION_DAMAGED", "MISSING_EVENT"})
# A read-only node signs no cover, and a run may have more notes than a dossier can hold.
_NO_DOSSIER: Final = frozenset({"READ_ONLY", "REPLY_TOO_LARGE"})


def audit_server(
    client: LedgerClient,
    against: Sequence[str],
    stage: Stages,
    *,
    exhaustive: bool = False,
    report: "Report | None" = None,
) -> tuple[AuditSummary, list[Mismatch]]:
    """Returns the log's summary and the server's wrong answers. Raises `Tampering` if the log itself is invalid."""
    with ExitStack() as stack:
        if report:
            stack.enter_context(report.reporting_failure())
        seen = {"the checkpoint last seen at this address": client.newest, "/checkpoint": client.unproved_checkpoint()}
        earlier = [
            *(read_earlier(input_file(name), client.log_key, lambda: client.previous_keys) for name in against),
            *(EarlierProof(name, checkpoint) for name, checkpoint in seen.items() if checkpoint),
        ]
        with stage("Auditing") as advance:
            observe = report.observe if report else lambda applied: None
            copy = stack.enter_context(reference_copy(client, earlier, advance, observe))
        if report:
            report.take(copy.replay)  # before the copy catches up
        with copy.reading() as reader:
            client.remember(copy.checkpoint, reader.log.nodes)
            published = [digest for digest, erased in every_artifact(reader).items() if not erased]
        with stage("Comparing with the server") as advance:
            comparison = Comparison(client, copy, exhaustive=exhaustive)
            mismatches = list(comparison.mismatches(advance))
    missing = _not_held(client, published)
    summary = msgspec.structs.replace(copy.summary, missing_artifacts=missing, coverage=comparison.coverage)
    if report:
        report.write(summary, mismatches)
    return summary, mismatches


def _not_held(client: LedgerClient, published: list[str]) -> list[str]:
    """By the server's word. If its store is down, it holds none for now, which must not stop the audit of the log."""
    try:
        states = {digest: status.state for digest, status in look_up(client, published).items()}
    except Unavailable as outage:
        if outage.code != "STORE_UNAVAILABLE":
            raise
        states = {}
    return [digest for digest in published if states.get(digest) not in ("held", "erased")]


def _serves_serving_cohorts(client: LedgerClient) -> bool:
    """False for a server of release 1.0 or 1.1, which does not know the route."""
    try:
        return client.http.request("GET", Question(r.SERVING_COHORT, "0" * 64).path).is_success
    except NotFound as refusal:
        return refusal.code == "UNKNOWN_COHORT"


class _Asked(msgspec.Struct, frozen=True):
    question: Question
    answer: Future[bytes | Refused]
    # The copy's `late_erasures` from before the request was sent.
    late_erasures: int


class Comparison:
    def __init__(self, client: LedgerClient, copy: ReferenceCopy, *, exhaustive: bool = False) -> None:
        """`copy` must not have caught up yet."""
        self._client, self._copy = client, copy
        with copy.reading() as reader:
            questions = Questions(reader, None if exhaustive else SAMPLE)
            self.coverage: Final = questions.coverage
            is_1_0 = not serves_seals(client)
            # Only release 1.2 and later can serve a log under policy v3.
            is_before_1_2 = not (includes(reader.state.policy, "v3") or _serves_serving_cohorts(client))
            self.questions: Final = [
                each
                for each in questions
                if not (is_1_0 and each.is_newer_than_1_0) and not (is_before_1_2 and each.is_newer_than_1_1)
            ]

    def mismatches(self, progress: Callable[[int, int], None] = lambda done, total: None) -> Iterator[Mismatch]:
        """Yields each mismatch once, as it is found. Raises `Tampering` if the log itself turns out to be at fault."""
        found = dict.fromkeys(hash_mismatches(self._client, self._copy))
        proofs_are_explained = bool(found)  # a wrong hash also spoils the proofs that use it
        found |= dict.fromkeys(tile_mismatches(self._client, self._copy))
        found |= dict.fromkeys(self._false_seals())
        yield from found
        try:
            for mismatch in self._of_answers(progress):
                if mismatch not in found and not (proofs_are_explained and mismatch.code == "BAD_PROOF"):
                    found[mismatch] = None
                    yield mismatch
        except Unavailable:
            # An outage is not a mismatch, but it must not hide the mismatches found so far.
            if not found:
                raise

    def _false_seals(self) -> Iterator[Mismatch]:
        """This covers certificates too, since a certificate verifies only if its seal includes it."""
        with self._copy.reading() as reader:
            try:
                SealChecker(self._copy.log_key).check(reader, served_seals(self._client))
            except Tampering as fault:
                yield Mismatch(fault.code, fault.where, fault.why)

    def _of_answers(self, progress: Callable[[int, int], None]) -> Iterator[Mismatch]:
        waiting, asked, done = deque(self.questions), deque[_Asked](), 0
        failure: Unavailable | None = None
        pool = ThreadPoolExecutor(_THREADS, "audit")
        try:
            while waiting or asked:
                while waiting and len(asked) < _ASKED_AHEAD:
                    asked.append(self._ask(pool, waiting.popleft()))
                try:
                    found, next_page = self._check_answer(pool, asked.popleft())
                except Unavailable as outage:
                    if outage.code != "INTERNAL_ERROR":
                        raise
                    found, next_page, failure = [], None, outage
                yield from found
                if next_page:
                    waiting.appendleft(next_page)
                done += 1
                progress(done, done + len(asked) + len(waiting))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        if failure:
            raise failure

    def _check_answer(self, pool: ThreadPoolExecutor, asked: _Asked) -> tuple[list[Mismatch], Question | None]:
        """What is wrong with an answer, and the next page if its list is read whole."""
        while True:
            question = asked.question
            try:
                served = asked.answer.result()
            except Unavailable as failure:
                if question.route == r.DOSSIER and failure.code in _NO_DOSSIER:
                    return [], None
                if failure.code != "REPLY_TOO_LARGE" or not ROUTES[question.route].paged or question.limit == 1:
                    raise
                # An honest page of large items can be too big, so ask for a smaller one.
                return [], msgspec.structs.replace(question, page_items=max(1, question.limit // 8))
            expected = expected_answer(self._copy, question, served)
            if found := mismatches(self._copy, question, served, expected):
                self._copy.catch_up()
                if self._needs_fixed_size(question) or self._copy.late_erasures > asked.late_erasures:
                    asked = self._ask(pool, question)
                    continue
            cursor = getattr(expected, "next", None) if question.first is None else None
            return found, msgspec.structs.replace(question, cursor=cursor) if cursor else None

    def _needs_fixed_size(self, question: Question) -> bool:
        return self._copy.has_grown and question.at is None and ROUTES[question.route].takes_at

    def _ask(self, pool: ThreadPoolExecutor, question: Question) -> _Asked:
        if self._needs_fixed_size(question):
            question = msgspec.structs.replace(question, at=self._copy.size)
        return _Asked(question, pool.submit(self._fetch, question), self._copy.late_erasures)

    def _fetch(self, question: Question) -> bytes | Refused:
        """Runs in another thread, so it leaves the copy alone."""
        http = self._client.http
        try:
            if question.route == r.MANIFEST_LOOKUPS:
                body = msgspec.json.encode({"digests": question.digests})
                return http.request("POST", question.path, body=body, at=question.at).content
            most_bytes = DOSSIER_BYTES if question.route == r.DOSSIER else None
            return http.request("GET", question.path, most_bytes=most_bytes, **parameters_of(question)).content
        except LedgerError as error:
            if isinstance(error, NotFound | Invalid | Conflict) or error.code in _DAMAGE:
                return Refused(error.code)
            raise


class ServerAudit:
    """Release 1.0's interface, for a caller that replays the log itself and then calls `compare`."""

    def __init__(self, client: LedgerClient) -> None:
        self._client = client

    def observe(self, applied: Applied) -> None:
        """Does nothing. `compare` needs the payloads, which a replay does not pass on, so it fetches the log again."""

    def compare(self, replay: LogReplay, progress: Callable[[int, int], None]) -> list[Mismatch]:
        """Compare the server with its current export. Raises `Tampering` unless that is valid and extends `replay`."""
        size = replay.frontier.size
        with reference_copy(self._client) as copy:
            if copy.size < size:
                why = f"the log once had {size} events and now shows only {copy.size}"
                raise Tampering("ROLLBACK", at_event(copy.size), why)
            if copy.root_at(size) != replay.frontier.root():
                why = f"the history signed at size {copy.size} does not contain the one that was replayed"
                raise Tampering("FORK", f"the first {size} events", why)
            return list(Comparison(self._client, copy).mismatches(progress))
