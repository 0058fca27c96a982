"""Checking a log's seals against a mirror's own replay, and signing the correct ones."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Final

from msgspec.structs import replace

from keys.ed25519 import PrivateKey
from keys.errors import FormatError
from keys.note import MAX_SIGNATURES, VerifierKey, signature_line, split_note
from kiledger.client.client import LedgerClient
from ledger.errors import NotFound, Unreadable
from ledger.limits import PAGE_ITEMS
from ledger.store.sql import Session
from ledger.times import is_ahead
from projections.node.sealing import signer_of
from projections.queries import seals
from projections.queries.reader import LedgerReader
from projections.queries.seals import Results, last_change, results_of, seal_of
from projections.verify.seal import Seal, open_seal, require_matches_replay
from projections.views import Page, SealView


def serves_seals(client: LedgerClient) -> bool:
    """False for a server of release 1.0."""
    try:
        return client.http.request("GET", "/v1/seals", limit=1).is_success
    except NotFound:
        return False


def served_seals(client: LedgerClient) -> list[SealView]:
    return list(islice(client.seals(latest=True), PAGE_ITEMS)) if serves_seals(client) else []


def newest_seal_within(client: LedgerClient, size: int) -> list[SealView]:
    """One seal, or none."""
    return client.http.get("/v1/seals", Page[SealView], limit=1, cursor=str(size)).items[:1]


def reason_to_wait(seal: Seal, witnessed_size: int | None, moment: datetime) -> str | None:
    """Why an auditor must not sign a correct seal yet. `witnessed_size` is None if it asks for no witnesses."""
    if witnessed_size is not None and seal.size > witnessed_size:
        return "no witnessed checkpoint covers it, so it could belong to a history that nobody else is shown"
    if is_ahead(datetime.fromisoformat(seal.recorded_at), moment):
        return f"it is dated {seal.recorded_at}, ahead of this machine's clock, so it would pass as fresh for too long"
    return None


class SealChecker:
    def __init__(self, log_key: VerifierKey) -> None:
        self._log_key = log_key
        self._results: dict[int | None, Results] = {}

    def results(self, reader: LedgerReader) -> Results:
        """The results at the reader's size. They are cached until an event may have changed them."""
        changed = last_change(reader)
        if changed not in self._results:
            self._results[changed] = results_of(reader)
        return self._results[changed]

    def check(self, copy: LedgerReader, served: Iterable[SealView]) -> list[SealView]:
        """Check and store the newest seal and each auditor's newest, among those that the copy covers."""
        stated = [replace(view, size=open_seal(view.seal, self._log_key).size) for view in served]
        chosen = list(islice(_newest_of_each(each for each in stated if each.size <= copy.size), MAX_SIGNATURES))
        for view in chosen:
            self._check(copy, view)
        return chosen

    def _check(self, copy: LedgerReader, view: SealView) -> None:
        seal, session = open_seal(view.seal, self._log_key), copy.session
        lines = [f"{line}\n" for line in view.seal.rpartition("\n\n")[2].split("\n")[:-1]]
        kept = seals.seals_at(copy, [seal.size])
        if not kept or not kept[0].seal.startswith(f"{seal.text}\n"):
            reader = copy.at(seal.size)
            results = self.results(reader)
            require_matches_replay(seal, view.seal, seal_of(reader, self._log_key.name, results))
            own = next(line for line in lines if signer_of(line, seal.text, [self._log_key]))
            seals.keep_seal(session, self._log_key, seal.size, f"{seal.text}\n{own}", results.groups, time.time())
        new = _parsed(set(view.auditors[:MAX_SIGNATURES]) - set(kept[0].auditors if kept else ()))
        for line in lines:
            if auditor := signer_of(line, seal.text, new):
                seals.keep_signature(session, seal.size, str(auditor), line)


class Auditor:
    def __init__(self, key: PrivateKey, name: str) -> None:
        try:
            self.verifier: Final = VerifierKey(name, key.public)
        except FormatError as cause:
            raise Unreadable("BAD_NAME", "the auditor", str(cause)) from None
        self._key = key

    def sign(self, checked: Sequence[SealView], client: LedgerClient, copy: Session) -> list[int]:
        """Sign the seals that this auditor has not signed yet, and return their sizes."""
        unsigned = [view for view in checked if str(self.verifier) not in view.auditors]
        for view in unsigned:
            line = signature_line(split_note(view.seal)[0], name=self.verifier.name, key=self._key)
            client.http.post(f"/v1/seals/{view.size}/signatures", {"signature": line.rstrip("\n")}, SealView)
            seals.keep_signature(copy, view.size, str(self.verifier), line)
        return [view.size for view in unsigned]


def _newest_of_each(served: Iterable[SealView]) -> Iterator[SealView]:
    """The newest seal and each auditor's newest, so that auditors on different schedules sign a seal in common."""
    met: set[str] = set()
    for place, view in enumerate(sorted(served, key=lambda view: -view.size)):
        if place == 0 or not met.issuperset(view.auditors):
            met.update(view.auditors)
            yield view


def _parsed(auditors: Iterable[str]) -> list[VerifierKey]:
    keys = []
    for text in auditors:
        with suppress(FormatError):
            keys.append(VerifierKey.parse(text))
    return keys
