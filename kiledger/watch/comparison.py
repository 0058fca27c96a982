"""Puts the questions to a server, and holds each answer to the reference copy.

Writes may go on meanwhile. An answer that differs is the server's fault only if the log has not changed under it, so
the copy first catches up. If the log has grown, the question is asked again at the export's size. If a note was
erased, which shows at every size, it is just asked again. Each note is erased once, so that ends.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Final

import msgspec

from kiledger.client.client import LedgerClient
from kiledger.watch import routes as r
from kiledger.watch.auditor import SealChecker, served_seals, serves_seals
from kiledger.watch.expectations import Refused, expected_answer
from kiledger.watch.mismatches import Mismatch, mismatches
from kiledger.watch.questions import SAMPLE, Questions
from kiledger.watch.reference import ReferenceCopy
from kiledger.watch.routes import ROUTES, Question
from kiledger.watch.stored_tree import hash_mismatches, tile_mismatches
from ledger.errors import Conflict, Invalid, LedgerError, NotFound, Tampering, Unavailable
from ledger.limits import DOSSIER_BYTES

_THREADS: Final = 3
_ASKED_AHEAD: Final = 6
# With these a server admits that its database is damaged.
_DAMAGE: Final = frozenset({"PROJECTION_DAMAGED", "MISSING_EVENT"})
# A read-only node signs no cover, and a run may have more notes than a dossier can hold.
_NO_DOSSIER: Final = frozenset({"READ_ONLY", "REPLY_TOO_LARGE"})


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
            is_1_0 = not serves_seals(client)
            self.questions: Final = [each for each in questions if not (is_1_0 and each.is_newer_than_1_0)]

    def mismatches(self, progress: Callable[[int, int], None] = lambda done, total: None) -> Iterator[Mismatch]:
        """Each one once, as it is found. Raises `Tampering` if the log itself turns out to be at fault."""
        found = dict.fromkeys(hash_mismatches(self._client, self._copy))
        proofs_are_explained = bool(found)  # they are built from those hashes
        found |= dict.fromkeys(tile_mismatches(self._client, self._copy))
        found |= dict.fromkeys(self._false_seals())
        yield from found
        try:
            for mismatch in self._of_answers(progress):
                if mismatch not in found and not (proofs_are_explained and mismatch.code == "BAD_PROOF"):
                    found[mismatch] = None
                    yield mismatch
        except Unavailable:
            # A server that fails has told no lie by that. But it must not bury those that it did tell.
            if not found:
                raise

    def _false_seals(self) -> Iterator[Mismatch]:
        """A certificate needs no question: it verifies only if its line is under the seal."""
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
                    found, next_page = self._settle(pool, asked.popleft())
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

    def _settle(self, pool: ThreadPoolExecutor, asked: _Asked) -> tuple[list[Mismatch], Question | None]:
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
                # A full page of large items is honest.
                return [], msgspec.structs.replace(question, page_items=max(1, question.limit // 8))
            expected = expected_answer(self._copy, question, served)
            if found := mismatches(self._copy, question, served, expected):
                self._copy.catch_up()
                if self._is_outgrown(question) or self._copy.late_erasures > asked.late_erasures:
                    asked = self._ask(pool, question)
                    continue
            cursor = getattr(expected, "next", None) if question.first is None else None
            return found, msgspec.structs.replace(question, cursor=cursor) if cursor else None

    def _is_outgrown(self, question: Question) -> bool:
        return self._copy.has_grown and question.at is None and ROUTES[question.route].takes_at

    def _ask(self, pool: ThreadPoolExecutor, question: Question) -> _Asked:
        if self._is_outgrown(question):
            question = msgspec.structs.replace(question, at=self._copy.size)
        return _Asked(question, pool.submit(self._fetch, question), self._copy.late_erasures)

    def _fetch(self, question: Question) -> bytes | Refused:
        """Runs in another thread, so it leaves the copy alone."""
        http = self._client.http
        try:
            if question.route == r.MANIFEST_LOOKUPS:
                return http.request(
                    "POST", question.path, body=msgspec.json.encode({"digests": question.digests}), at=question.at
                ).content
            parameters: dict[str, Any] = question.parameters
            most_bytes = DOSSIER_BYTES if question.route == r.DOSSIER else None
            return http.request("GET", question.path, most_bytes=most_bytes, **parameters).content
        except LedgerError as error:
            if isinstance(error, NotFound | Invalid | Conflict) or error.code in _DAMAGE:
                return Refused(error.code)
            raise
