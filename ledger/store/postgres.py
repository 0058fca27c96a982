"""PostgreSQL's connection settings and transaction statements."""

from typing import Any, Final

import sqlalchemy as sa

from ledger.errors import Unreadable
from ledger.store.budget import Budget

BEGIN_SNAPSHOT: Final = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# Read committed: a snapshot taken before the head lock would be stale once the lock is held.
BEGIN_LONG_WRITE: Final = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 0"
# A node that freezes in an append must lose the head lock. Between statements the timeout ends it. During
# one, such as a COPY, no timeout applies, so other nodes find it by this application name and end it.
BEGIN_WRITE: Final = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '30s'; "
    "SET LOCAL application_name = 'kiledger append'"
)
EVICT_FROZEN_WRITERS: Final = sa.text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
    "WHERE datname = current_database() AND usename = current_user AND application_name = 'kiledger append' "
    "AND wait_event_type = 'Client' AND xact_start < clock_timestamp() - interval '25 seconds'"
)

_QUERY_CANCELED: Final = "57014"
_DEFAULTS: Final[dict[str, Any]] = {
    "connect_timeout": 3,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 15_000,
    "application_name": "kiledger",
    "client_encoding": "utf8",
}
_SETTINGS: Final = (
    # Every query and join has an index. A plan made while a table was small or not yet analysed must not read it whole.
    "SET enable_seqscan = off",
    "SET enable_hashjoin = off",
    "SET enable_mergejoin = off",
    "SET jit = off",
    "SET extra_float_digits = 3",  # or a value read as text could lose its last digits
    # A receipt promises a commit that is on disk, and on any synchronous standby's. Set for the session, so that
    # neither the server's default nor a later reload can weaken it.
    "SELECT set_config('synchronous_commit', CASE current_setting('synchronous_commit') "
    "WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)",
)


def connect(parameters: dict[str, Any], *, lock_wait_s: float, silence_limit_s: float | None) -> Any:
    from ledger.store.timeouts import TimeLimitedConnection  # imports psycopg, which is slow

    connection = TimeLimitedConnection.connect(**_DEFAULTS | parameters, autocommit=True)
    connection.silence_limit_s = silence_limit_s
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        name = connection.info.dbname
        connection.close()
        why = f"has the encoding {encoding}, but needs UTF8; create one with `createdb -E UTF8 -T template0`"
        raise Unreadable("NOT_UTF8", f"database {name}", why)
    limits = [f"SET lock_timeout = '{lock_wait_s}s'"]
    if silence_limit_s:
        # By then we have hung up, or died, and PostgreSQL would not notice until it had an answer to send.
        limits.append(f"SET statement_timeout = '{silence_limit_s + 1}s'")
    connection.execute("; ".join([*limits, *_SETTINGS]))
    return connection


def enforce(connection: Any, budget: Budget | None) -> None:
    connection.budget = budget


def was_stopped(error: Exception) -> bool:
    return getattr(error, "sqlstate", None) == _QUERY_CANCELED
