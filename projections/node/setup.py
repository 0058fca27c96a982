"""Creating a ledger, either new (`init`) or from an export (`restore`). Both can be run again after a crash.

A database commit and a key file cannot be written in one step. So the keys wait in a hidden staging folder, and move
into place once the database holds their log. Event 0 is always signed by a new key, so no key begins two logs.
"""

import shutil
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Final, Literal

from keys.ed25519 import PrivateKey
from keys.errors import FormatError
from keys.files import write_private_key
from keys.note import VerifierKey, key_named_in
from ledger.errors import Conflict, NeedsUpgrade, Tampering, Unreadable
from ledger.events.predicates import POLICY
from ledger.files.atomic import locked, sync
from ledger.files.source import InputFile, export_lines
from ledger.store.guard import saved_checkpoints
from ledger.store.log import Log
from ledger.times import now
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint, open_under_any
from ledger.tlog.export import header_checkpoint
from projections.node import loading
from projections.node.folder import DataFolder, read_key
from projections.node.node import Node
from projections.node.rebuild import Progress, migrate
from projections.verify.against import EarlierProof, stated_log_keys
from projections.verify.audit import audited, check_entries, workers_for
from projections.verify.replay import LogReplay

_PREFIX: Final = ".unfinished-"
_MAX_ORIGIN: Final = 255


def initialise(
    home: DataFolder, origin: str, clock: Callable[[], datetime] = now, *, policy: str = POLICY
) -> VerifierKey:
    """Create the keys, the schema and the first events, or finish an attempt that got as far as committing those."""
    _require_valid_origin(origin)
    if not needs_initialising(home):
        raise _occupied(home)
    with locked(_make_folder(home)):
        if not needs_initialising(home):
            raise _occupied(home)
        log_key = _stored_log_key(home) or _create(home, origin, clock(), policy)
        if log_key.name != origin:
            why = f"holds a ledger that was begun as {log_key.name}; give that --origin, or use an empty database"
            raise Conflict("ALREADY_INITIALISED", f"database {home.database().name}", why)
        _StagingFolder(home, "init", log_key).finish()
    return log_key


def initialise_if_needed(home: DataFolder, default_origin: str) -> None:
    """For a server, which takes the ledger that it finds, even one that another is creating at this moment."""
    if needs_initialising(home):
        with locked(_make_folder(home)):
            if needs_initialising(home):
                _StagingFolder(home, "init", _stored_log_key(home) or _create(home, default_origin, now())).finish()


def needs_initialising(home: DataFolder) -> bool:
    """Whether the database is empty, or holds a ledger whose `init` in this folder did not finish."""
    if not home.holds_ledger():
        return True
    log_key = _stored_log_key(home) if is_unfinished(home) else None
    return log_key is not None and _StagingFolder(home, "init", log_key).exists()


def is_unfinished(home: DataFolder) -> bool:
    """Whether an `init` or a `restore` in this folder was cut short."""
    return home.folder is not None and any(home.folder.glob(f"{_PREFIX}*"))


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
    private = home.read_log_key() if home.log_key_file.exists() else read_key(key_file) if key_file else None
    if private and verifier and private.public != verifier.public:
        raise Tampering("WRONG_LOG_KEY", str(home.log_key_file), f"is not the private half of {verifier}")
    if private and not verifier:
        try:
            verifier = VerifierKey(text.partition("\n")[0], private.public)
        except FormatError as cause:
            raise Tampering("BAD_CHECKPOINT", "checkpoint", f"its origin {cause}") from None
    if verifier is None:
        why = "is missing; copy the ledger's log.key there, or give --log-key"
        raise Unreadable("NO_LOG_KEY", str(home.log_key_file), why)
    checkpoint = open_checkpoint(text, verifier)
    staging = _StagingFolder(home, "restore", verifier)
    loaded = home.holds_ledger()
    if loaded and not (staging.exists() and _stored_checkpoint(home) == checkpoint.text):
        raise _occupied(home)
    # A node that served this log saved its checkpoints. An export that does not extend them is too old.
    served = _served_checkpoints(home, export, verifier)
    if loaded:
        replay = LogReplay.spilling(verifier)
        entries = check_entries(lines, verifier.name, workers=workers_for(checkpoint.size))
        for applied in audited(replay, (checked for _, checked in entries), checkpoint, served):
            progress(applied.checked.index + 1, checkpoint.size)
    else:
        _make_folder(home)
        with home.database() as database:
            new_file = database.file if database.file and not database.file.exists() else None
            migrate(database)
            staging.begin()
            try:
                replay = loading.load(database, lines, checkpoint, verifier, against=served, progress=progress)
            except (Tampering, Unreadable, NeedsUpgrade):  # after other errors, the commit may have happened
                staging.discard()
                if new_file:
                    database.close()  # this also removes SQLite's own files beside it
                    new_file.unlink()
                raise
    with locked(_make_folder(home)):
        if private and not home.log_key_file.exists():
            staging.hold(home.log_key_file, private)
        staging.finish()
    return replay, verifier


class _StagingFolder:
    """Exists until `init` or `restore` has finished. Its name says which command and which log it is for."""

    def __init__(self, home: DataFolder, command: Literal["init", "restore"], log_key: VerifierKey) -> None:
        self._home, self._data = home, home.log_key_file.parent
        self._folder = self._data / f"{_PREFIX}{command}-{log_key.public.hex()}"

    def exists(self) -> bool:
        return self._folder.exists()

    def begin(self) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        sync(self._data)

    def hold(self, place: Path, key: PrivateKey) -> None:
        """Keep a key that `finish` will move to `place`."""
        held = self._folder / place.name
        held.unlink(missing_ok=True)  # an earlier attempt may have written half of it
        write_private_key(held, key)
        sync(self._folder)

    def finish(self) -> None:
        """Call with the data folder locked, and only when the database holds this log."""
        for place in (self._home.admin_key_file, self._home.log_key_file):
            held = self._folder / place.name
            if held.exists():
                if place.exists():
                    raise Conflict("ALREADY_INITIALISED", str(place), f"is in the way of {held}; move it elsewhere")
                held.rename(place)
        sync(self._data)
        # Other staging folders are from failed attempts, whose keys were never published or used.
        for other in set(self._data.glob(f"{_PREFIX}*")) - {self._folder}:
            shutil.rmtree(other)
        self.discard()

    def discard(self) -> None:
        if self.exists():
            shutil.rmtree(self._folder)


def _served_checkpoints(home: DataFolder, export: InputFile, log_key: VerifierKey) -> list[EarlierProof]:
    def opened(text: str, where: str) -> Checkpoint:
        earlier_keys = [] if key_named_in(text, [log_key]) else stated_log_keys(export)
        return open_under_any(text, [*earlier_keys, log_key], where)

    return [EarlierProof(str(file), each) for file, each in saved_checkpoints(home.checkpoint_file, opened).items()]


def _create(home: DataFolder, origin: str, moment: datetime, policy: str = POLICY) -> VerifierKey:
    """Commit event 0 under new keys. An earlier attempt's are not reused: they may have begun a log elsewhere."""
    for file in (home.log_key_file, home.admin_key_file, home.checkpoint_file):
        if file.exists():
            # The key may have signed a log whose database is lost or elsewhere. A second event 0 would fork it.
            why = "exists, but the database is empty; check --database-url, use `kiledger restore`, or pick a new DIR"
            raise Conflict("ALREADY_INITIALISED", str(file), why)
    log, admin = PrivateKey.generate(), PrivateKey.generate()
    log_key = VerifierKey(origin, log.public)
    entries, checkpoint = loading.first_events(origin, log=log, admin=admin, now=moment, policy=policy)
    with home.database() as database:
        migrate(database)
        staging = _StagingFolder(home, "init", log_key)
        staging.begin()
        staging.hold(home.log_key_file, log)
        staging.hold(home.admin_key_file, admin)
        loading.load(database, entries, checkpoint, log_key)
    return log_key


def _require_valid_origin(origin: str) -> None:
    try:
        VerifierKey(origin, bytes(32))
        if len(origin) > _MAX_ORIGIN:
            raise FormatError(f"is longer than {_MAX_ORIGIN} characters")
    except FormatError as cause:
        raise Unreadable("BAD_ORIGIN", "--origin", f"{cause}; use a name like ledger.example.org") from None


def _stored_log_key(home: DataFolder) -> VerifierKey | None:
    if not home.holds_ledger():
        return None
    with home.database() as database, database.read() as session:
        return Log(session).stated_log_key()


def _stored_checkpoint(home: DataFolder) -> str:
    with home.database() as database, database.read() as session:
        return Log(session).head().checkpoint


def _make_folder(home: DataFolder) -> Path:
    folder = home.log_key_file.parent
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _occupied(home: DataFolder) -> Conflict:
    why = "already holds a ledger; to restore another, move it aside but keep the log.key and checkpoint files"
    return Conflict("ALREADY_INITIALISED", f"database {home.database().name}", why)
