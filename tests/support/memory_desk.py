"""A `Desk` with no database: the real rules over a log in memory. It is for tests of the rules and of the audit."""

import itertools
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from keys.ed25519 import PrivateKey
from keys.note import VerifierKey
from ledger.errors import Refusal
from ledger.events import predicates as p
from ledger.events.statement import encode_leaf, open_envelope
from ledger.times import format_time
from ledger.tlog.export import Entry
from projections.rules import policy
from projections.state import Lookup, State
from tests.support import manifests as m
from tests.support.desk import ORIGIN, Desk, encoded


class MemoryDesk(Desk):
    """Its clock stands still unless a test changes `skew`."""

    def __init__(self):
        self.node, self.admin = SimpleNamespace(signing_key=PrivateKey.generate()), PrivateKey.generate()
        self.log_key = VerifierKey(ORIGIN, self.node.signing_key.public)
        self.state, self._entries = State(str(self.log_key), Lookup(None)), []
        self.skew, self._nonces, self.originals = timedelta(), itertools.count(), {}
        self.send(p.LedgerCreated(log_key=str(self.log_key), policy="v1"), self.admin.id)
        self.ingest(m.PROTOCOL), self.ingest(m.ENVIRONMENT)

    def now(self):
        return datetime(2026, 6, 1, tzinfo=UTC) + self.skew

    def submit(self, envelope):
        event, index = open_envelope(encoded(envelope), ORIGIN), self.size
        rows = policy.decide(self.state, event, index, self.now())
        self.state.record(event, index, rows)
        self._entries.append(Entry(encode_leaf(event, index, format_time(self.now())), event.payload))
        return SimpleNamespace(event=event.id, index=index, rows=rows)

    def rekey(self, reason="retired"):
        old, new = (self.log_key, self.node.signing_key), PrivateKey.generate()
        self.log_key, self.node.signing_key = VerifierKey(ORIGIN, new.public), new
        self.send(p.LedgerRekeyed(log_key=str(self.log_key), reason=reason), self.admin.id)
        return old

    @property
    def size(self):
        return len(self._entries)

    def entries(self):
        return list(self._entries)

    def reruns(self, run):
        return self.state.reruns[run]

    @contextmanager
    def refuses(self, code):
        before = self.entries(), repr(vars(self.state))
        with pytest.raises(Refusal) as caught:
            yield
        assert caught.value.code == code, caught.value
        assert (self.entries(), repr(vars(self.state))) == before
