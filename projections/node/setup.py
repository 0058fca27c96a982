"""Bringing a ledger into being: new, or from an export."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Final

from keys.ed25519 import PrivateKey
from keys.errors import FormatError
from keys.files import write_private_key
from keys.note import VerifierKey
from ledger.errors import Conflict, Tampering, Unreadable
from ledger.files.source import InputFile, export_lines
from ledger.store.revisions import migrate
from ledger.times import now
from ledger.tlog.checkpoint import open_checkpoint
from ledger.tlog.export import header_checkpoint
from projections.node import loading
from projections.node.folder import DataFolder, read_key
from projections.node.node import Node
from projections.node.rebuild import Progress
from projections.verify.earlier import EarlierProof
from projections.verify.files import read_earlier
from projections.verify.replay import LogReplay

_MAX_ORIGIN: Final = 255


def initialise(home: DataFolder, origin: str, clock: Callable[[], datetime] = now) -> VerifierKey:
    """Create the keys, the schema and event 0."""
    log, admin = PrivateKey.generate(), PrivateKey.generate()
    try:
        log_key = VerifierKey(origin, log.public)
        if len(origin) > _MAX_ORIGIN:
            raise FormatError(f"is longer than {_MAX_ORIGIN} characters")
    except FormatError as cause:
        raise Unreadable("BAD_ORIGIN", "--origin", f"{cause}; use a name like ledger.example.org") from None
    _require_empty(home)
    for file in (home.log_key_file, home.admin_key_file, home.checkpoint_file):
        if file.exists():
            # The key may have signed a log whose database is lost or elsewhere. A second event 0 would fork it.
            why = "exists, but the database is empty; check --database-url, use `kiledger restore`, or pick a new DIR"
            raise Conflict("ALREADY_INITIALISED", str(file), why)
    entry, checkpoint = loading.genesis(origin, log=log, admin=admin, now=clock())
    home.log_key_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with home.database() as database:
        migrate(database)
        write_private_key(home.log_key_file, log)
        write_private_key(home.admin_key_file, admin)
        loading.load(database, [entry], checkpoint, log_key)
    return log_key


def reopen(home: DataFolder, origin: str) -> VerifierKey:
    """Migrate an existing ledger, and check that it is the one meant and that its key is at hand."""
    with home.database() as database:
        migrate(database)
    with Node(home) as node:
        if node.origin != origin:
            raise Conflict("ALREADY_INITIALISED", node.database.name, f"holds another ledger, {node.origin}")
        return node.log_key


def restore(
    home: DataFolder, export: InputFile, *, key_file: Path | None, verifier: VerifierKey | None, progress: Progress
) -> tuple[LogReplay, VerifierKey]:
    """Fill an empty database. The log key is `key_file` or the folder's; with only `verifier`, it stays read-only."""
    lines = export_lines(export)
    text = header_checkpoint(next(lines, b""))
    private = home.read_log_key() if home.has_log_key() else read_key(key_file) if key_file else None
    if private and verifier and private.public != verifier.public:
        raise Tampering("WRONG_LOG_KEY", str(home.log_key_file), f"is not the private half of {verifier}")
    if private and not verifier:
        try:
            verifier = VerifierKey(text.partition("\n")[0], private.public)
        except FormatError as cause:
            raise Tampering("BAD_CHECKPOINT", "checkpoint", f"its origin {cause}") from None
    if verifier is None:
        raise Unreadable(
            "NO_LOG_KEY", str(home.log_key_file), "is missing; copy the ledger's log.key there, or give --log-key"
        )
    checkpoint = open_checkpoint(text, verifier)
    _require_empty(home)
    # A node that served this log remembers what it gave out. An export that lacks some of that is too old.
    given_out: list[EarlierProof] = (
        [read_earlier(InputFile(home.checkpoint_file), verifier)] if home.checkpoint_file.exists() else []
    )
    home.log_key_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with home.database() as database:
        migrate(database)
        replay = loading.load(database, lines, checkpoint, verifier, against=given_out, progress=progress)
    if private and not home.has_log_key():
        write_private_key(home.log_key_file, private)
    return replay, verifier


def _require_empty(home: DataFolder) -> None:
    if home.holds_ledger():
        raise Conflict("ALREADY_INITIALISED", f"database {home.database().name}", "already holds a ledger")
