"""SQLite's connection settings and transaction statements."""

import sqlite3
from typing import Any, Final

from ledger.errors import Unreadable
from ledger.store.budget import Budget

BEGIN_SNAPSHOT: Final = "BEGIN"
BEGIN_WRITE: Final = "BEGIN IMMEDIATE"
OLDEST_VERSION: Final = (3, 38)
# About a millisecond of work. Each check takes the GIL.
_STEPS_BETWEEN_CHECKS: Final = 20_000

_SETTINGS: Final = ("recursive_triggers = ON", "cache_size = -32768")
_DURABLE: Final = (
    "journal_mode = WAL",
    "synchronous = FULL",
    # On macOS a plain fsync leaves the data in the drive's cache. Elsewhere these two do nothing.
    "fullfsync = ON",
    "checkpoint_fullfsync = ON",
    "secure_delete = ON",  # or erased text would stay in free pages
    "wal_autocheckpoint = 8000",  # pages; at the default, each large commit is copied to the database at once
)
# A write-ahead log would need as much disk again as the one large commit that fills such a file.
_DISPOSABLE: Final = ("journal_mode = MEMORY", "synchronous = OFF")

sqlite3.register_converter("BOOLEAN", lambda stored: stored != b"0")


def connect(file: str, *, lock_wait_s: float, disposable: bool = False) -> Any:
    if sqlite3.sqlite_version_info < OLDEST_VERSION:
        needed = ".".join(map(str, OLDEST_VERSION))
        raise Unreadable("OLD_SQLITE", "this Python", f"has SQLite {sqlite3.sqlite_version}, but {needed} is needed")
    connection = sqlite3.connect(
        file, lock_wait_s, detect_types=sqlite3.PARSE_DECLTYPES, check_same_thread=False, cached_statements=512
    )
    for setting in (*(_DISPOSABLE if disposable else _DURABLE), *_SETTINGS):
        connection.execute(f"PRAGMA {setting}")
    return connection


def enforce(connection: Any, budget: Budget | None) -> None:
    connection.set_progress_handler(budget.is_spent if budget else None, _STEPS_BETWEEN_CHECKS)


def was_stopped(error: Exception) -> bool:
    return getattr(error, "sqlite_errorname", None) == "SQLITE_INTERRUPT"
