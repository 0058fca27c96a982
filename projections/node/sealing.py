"""Making seals, and taking auditors' signatures on them. Nothing here waits for the head lock."""

import time
from collections.abc import Collection
from contextlib import suppress

from keys.errors import FormatError, SignatureError
from keys.note import VerifierKey, open_note, sign_note
from ledger.errors import Forbidden, NotFound
from ledger.files.atomic import locked
from ledger.store.guard import refused_as_read_only
from ledger.tlog.checkpoint import Checkpoint, require_extends
from projections.node.node import Node
from projections.queries import seals
from projections.views import SealView


def seal(node: Node, at: int | None = None) -> SealView:
    """Seal the log at a size, by default the present one. If there is such a seal, it stays."""
    with node.signing() as (present, permit):
        reader = present if at is None else present.at(at)
        if kept := seals.seals_at(reader, [reader.size]):
            return kept[0]
        found = seals.results_of(reader)
        made = seals.seal_of(reader, node.origin, found)
        require_extends(Checkpoint(made.size, made.root, made.text), permit.checkpoint, reader.log.nodes)
        note = sign_note(made.text, name=node.origin, key=permit.key)
    with node.database.read() as session:
        seals.keep_seal(session, reader.log_key, made.size, note, found.groups, time.time())
    return SealView(made.size, note, [])


def seal_if_due(node: Node, every_s: float) -> SealView | None:
    """Seal the log if a result may have changed since the newest seal, and that seal is at least `every_s` old."""
    # A lock on the key's file keeps the workers of one node from all doing the work.
    key_file = node.home.log_key_file if node.home.log_key_file.exists() else node.home.next_log_key_file
    with suppress(TimeoutError), locked(key_file, wait_s=0):
        with node.reading() as reader:
            changed, made_at = seals.last_change(reader), seals.last_made_at(reader) or 0
            is_due = changed is not None and changed >= (seals.newest_size(reader) or 0)
        # A seal can seem to come from the future if the clock was set back.
        if is_due and abs(time.time() - made_at) >= every_s:
            return seal(node)
    return None


def add_signature(node: Node, size: int, line: str, auditors: Collection[VerifierKey]) -> SealView:
    """Keep a signature line, if one of the `auditors` made it over the seal of that size."""
    if node.read_only:
        raise refused_as_read_only()
    line = line.removesuffix("\n") + "\n"
    with node.reading() as reader:
        found = seals.seals_at(reader, [size])
        if not found:
            raise NotFound("NOT_SEALED", f"size {size}", "has no seal")
        text = found[0].seal.rpartition("\n\n")[0] + "\n"
        auditor = signer_of(line, text, auditors)
        if auditor is None:
            why = "is not one line signed over this seal by a key that this node was given as --auditor"
            why += "; ask its operator to add your verifier key"
            raise Forbidden("NOT_AN_AUDITOR", "signature", why)
        seals.keep_signature(reader.session, size, str(auditor), line)
        return seals.seals_at(reader, [size])[0]


def signer_of(line: str, text: str, auditors: Collection[VerifierKey]) -> VerifierKey | None:
    for auditor in auditors if line.count("\n") == 1 else ():
        with suppress(FormatError, SignatureError):
            open_note(f"{text}\n{line}", auditor)
            return auditor
    return None
