"""Replacing the log key, so that a crash at any moment leaves either key in force and loses neither key's file.

The new key and the signed act wait in the data folder's `rekey/`, where a node finds the key too. Only after the
commit does the key move to its place, and the act is deleted last of all. Running the same command again goes on from
wherever it stopped.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Final

import msgspec

from keys.dsse import Envelope
from keys.ed25519 import PrivateKey
from keys.files import write_private_key
from keys.note import VerifierKey
from ledger.errors import Forbidden, Refusal, Unreadable
from ledger.events.predicates import LedgerRekeyed, RekeyReason
from ledger.events.statement import PAYLOAD_TYPE, Event, open_entry, open_envelope, open_event, sign_event
from ledger.files.atomic import locked, sync, write_atomically
from ledger.times import now
from ledger.tlog.leaf import decode_leaf
from ledger.tlog.receipt import Receipt
from projections.node import sealing
from projections.node.folder import DataFolder, read_key
from projections.node.node import Node

# Approvals cannot fix these refusals, so the waiting act and its key are deleted.
_FINAL_REFUSALS: Final = ("TYPE_NOT_IN_FORCE", "NOT_ALLOWED", "KEY_REVOKED", "ACT_EXPIRED")
# A command can be killed even after its last write, so the same one within this time counts as its repeat.
_REPEAT_WITHIN: Final = timedelta(minutes=10)


class Rekeyed(msgspec.Struct, rename="camel", frozen=True):
    receipt: Receipt
    log_key: str
    previous_key: str
    # The key had been replaced already, by an earlier attempt.
    resumed: bool


class Rekeying:
    """One attempt to replace the log key. Get it from `rekeying`, which locks the folder."""

    def __init__(self, node: Node) -> None:
        self._node, self._home, self._key_file = node, node.home, node.home.next_log_key_file
        self.act_file: Final = self._key_file.with_name("act.json")
        self.is_done = False

    def sign(self, admin: PrivateKey, reason: RekeyReason, *, again: bool = True) -> Envelope:
        """Make a new key and sign the act. A waiting act with the same reason is reused: it may have approvals.

        Without `again`, so is an act with that reason which has only just replaced the key.
        """
        if not self._is_admin(admin.id):
            why = "is not the key of an unrevoked admin, and only an admin may replace the log key"
            raise Forbidden("NOT_ALLOWED", "--key", why)
        earlier = self._waiting_act() or (None if again else self._recent_act())
        if earlier and getattr(earlier.predicate, "reason", None) == reason and self._can_finish(earlier):
            return Envelope(PAYLOAD_TYPE, earlier.payload or b"", earlier.signature)
        self._move_into_place()  # if an earlier attempt got as far as its commit
        self._discard()  # a waiting key has signed nothing yet, and a thief of the old key may have it too
        write_private_key(self._key_file, key := PrivateKey.generate())
        act = LedgerRekeyed(log_key=str(VerifierKey(self._node.origin, key.public)), reason=reason)
        envelope = sign_event(act, subject=admin.id, origin=self._node.origin, key=admin, issued_at=now())
        write_atomically(self.act_file, msgspec.json.encode(envelope.to_json()) + b"\n")
        return envelope

    def carry_out(self, act: Envelope, approvals: Sequence[Envelope] = ()) -> Rekeyed:
        node = self._node
        event, *approved = (
            open_event(each.payload, signature=each.signature, origin=node.origin) for each in (act, *approvals)
        )
        key = self._home.private_half(node.log_key) if self._is_in_force(event) else self._waiting_key()
        if key is None:
            why = "is missing; use the data folder where the act was signed"
            raise Unreadable("NO_LOG_KEY", str(self._key_file), why)
        if isinstance(outcome := node.sequencer.rekey(event, key, approved), Refusal):
            if outcome.code in _FINAL_REFUSALS:
                self._discard()
            if outcome.code == "QUORUM_NOT_MET":
                outcome.why += f". {self._how_to_approve()}"
            raise outcome
        self._move_into_place()
        sealing.seal(node)  # the old key's seals are no longer served
        self.is_done = (waiting := self._waiting_act()) is not None and waiting.id == event.id
        with node.reading() as reader:
            return Rekeyed(outcome.receipt, str(reader.log_keys[-1]), str(reader.log_keys[-2]), resumed=not outcome.new)

    def _how_to_approve(self) -> str:
        command = f"kiledger approve {self.act_file}"
        if self._home.private_half(self._node.log_key):
            return f"Have other admins run `{command}`, and then run this again"
        offline = f"{command} --sign-only --origin {self._node.origin} -o FILE"
        return f"The log key is not here, so have other admins run `{offline}`, and then run this with their files"

    def _waiting_act(self) -> Event | None:
        return open_envelope(self.act_file.read_bytes(), self._node.origin) if self.act_file.exists() else None

    def _recent_act(self) -> Event | None:
        """The event that brought in the present key, if that was only just now."""
        with self._node.reading() as reader:
            index = max(reader.state.log_keys.values()) - 1
            entry = reader.log.entries([index])[index]
        leaf = decode_leaf(entry.leaf)
        is_recent = index > 0 and abs(now() - datetime.fromisoformat(leaf.recorded_at)) < _REPEAT_WITHIN
        return open_entry(leaf, entry.payload, self._node.origin) if is_recent else None

    def _can_finish(self, act: Event) -> bool:
        if self._is_in_force(act):
            return self._home.private_half(self._node.log_key) is not None  # or the new key is lost too
        return self._key_file.exists() and self._is_admin(act.signer)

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
        if self._home.verifier_key_file.exists():
            write_atomically(self._home.verifier_key_file, f"{self._node.log_key}\n".encode())
        with suppress(Unreadable):  # a half-written key cannot be the one in force
            if not (key := self._waiting_key()) or key.public != self._node.log_key.public:
                return
            if place.exists():
                place.rename(place.with_name(f"replaced-{sha256(place.read_bytes()).hexdigest()[:8]}.key"))
            self._key_file.rename(place)
            sync(place.parent)


@contextmanager
def rekeying(home: DataFolder) -> Iterator[Rekeying]:
    """Report the outcome inside this block. Until the block ends, a kill leaves the act for the next attempt."""
    home.require_ledger()
    home.next_log_key_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    sync(home.log_key_file.parent)
    with locked(home.next_log_key_file.parent):
        with Node(home, rekeying=True) as node:
            yield (change := Rekeying(node))
        if change.is_done:
            change.act_file.unlink()
