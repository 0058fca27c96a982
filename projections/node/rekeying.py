"""Replacing the log key, so that a crash at any moment leaves either key in force and loses neither key's file.

The new key and the signed act wait in the data folder's `rekey/`, where a node finds the key too. Only after the
commit does the key move to its place. Running the same command again goes on from wherever it stopped.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from typing import Final

import msgspec

from keys.dsse import Envelope
from keys.ed25519 import PrivateKey
from keys.files import write_private_key
from keys.note import VerifierKey
from ledger.errors import Forbidden, Refusal, Unreadable
from ledger.events.predicates import LedgerRekeyed, RekeyReason
from ledger.events.statement import Event, open_envelope, open_event, sign_event
from ledger.files.atomic import locked, sync, write_atomically
from ledger.times import now
from ledger.tlog.receipt import Receipt
from projections.node import sealing
from projections.node.folder import DataFolder, read_key
from projections.node.node import Node

# Approvals cannot fix these refusals, so the waiting act and its key are deleted.
_FINAL_REFUSALS: Final = ("TYPE_NOT_IN_FORCE", "NOT_ALLOWED", "KEY_REVOKED")


class Rekeyed(msgspec.Struct, rename="camel", frozen=True):
    receipt: Receipt
    log_key: str
    previous_key: str
    # The key had been replaced already, by an attempt that was interrupted.
    resumed: bool


class Rekeying:
    """One attempt to replace the log key. Get it from `rekeying`, which locks the folder."""

    def __init__(self, node: Node) -> None:
        self._node, self._home, self._key_file = node, node.home, node.home.next_log_key_file
        self.act_file: Final = self._key_file.with_name("act.json")

    def sign(self, admin: PrivateKey, reason: RekeyReason) -> Envelope:
        """Make a new key and sign the act. A waiting act with the same reason is reused: it may have approvals."""
        if not self._is_admin(admin.id):
            why = "is not the key of an unrevoked admin, and only an admin may replace the log key"
            raise Forbidden("NOT_ALLOWED", "--key", why)
        if self.act_file.exists():
            data = self.act_file.read_bytes()
            waiting = open_envelope(data, self._node.origin)
            can_go_on = self._is_in_force(waiting) or (self._key_file.exists() and self._is_admin(waiting.signer))
            if can_go_on and getattr(waiting.predicate, "reason", None) == reason:
                return Envelope.from_json(msgspec.json.decode(data))
        self._move_into_place()  # if an earlier attempt got as far as its commit
        self._discard()  # a waiting key has signed nothing yet, and a thief of the old key may have it too
        write_private_key(self._key_file, key := PrivateKey.generate())
        act = LedgerRekeyed(log_key=str(VerifierKey(self._node.origin, key.public)), reason=reason)
        envelope = sign_event(act, subject=admin.id, origin=self._node.origin, key=admin, issued_at=now())
        write_atomically(self.act_file, msgspec.json.encode(envelope.to_json()) + b"\n")
        return envelope

    def carry_out(self, act: Envelope) -> Rekeyed:
        node = self._node
        event = open_event(act.payload, signature=act.signature, origin=node.origin)
        key = self._home.private_half(node.log_key) if self._is_in_force(event) else self._waiting_key()
        if key is None:
            why = "is missing; use the data folder where the act was signed"
            raise Unreadable("NO_LOG_KEY", str(self._key_file), why)
        if isinstance(outcome := node.sequencer.rekey(event, key), Refusal):
            if outcome.code in _FINAL_REFUSALS:
                self._discard()
            if outcome.code == "QUORUM_NOT_MET":
                outcome.why += f". Have other admins run `kiledger approve {self.act_file}`, and then run this again"
            raise outcome
        self._move_into_place()
        sealing.seal(node)  # the old key's seals are no longer served
        self.act_file.unlink(missing_ok=True)
        with node.reading() as reader:
            return Rekeyed(outcome.receipt, str(reader.log_keys[-1]), str(reader.log_keys[-2]), resumed=not outcome.new)

    def _is_admin(self, key_id: str) -> bool:
        with self._node.reading() as reader:
            return key_id in reader.state.holders["admin"]

    def _discard(self) -> None:
        self.act_file.unlink(missing_ok=True)
        self._key_file.unlink(missing_ok=True)

    def _waiting_key(self) -> PrivateKey | None:
        return read_key(self._key_file) if self._key_file.exists() else None

    def _is_in_force(self, act: Event) -> bool:
        return isinstance(act.predicate, LedgerRekeyed) and act.predicate.log_key == str(self._node.log_key)

    def _move_into_place(self) -> None:
        place = self._home.log_key_file
        with suppress(Unreadable):  # a half-written key cannot be the one in force
            if not (key := self._waiting_key()) or key.public != self._node.log_key.public:
                return
            if place.exists():
                place.rename(place.with_name(f"replaced-{sha256(place.read_bytes()).hexdigest()[:8]}.key"))
            self._key_file.rename(place)
            sync(place.parent)


@contextmanager
def rekeying(home: DataFolder) -> Iterator[Rekeying]:
    home.require_ledger()
    home.next_log_key_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    sync(home.log_key_file.parent)
    with locked(home.next_log_key_file.parent), Node(home, rekeying=True) as node:
        yield Rekeying(node)
