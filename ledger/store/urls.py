"""Database URLs as people write them."""

import sqlalchemy as sa

from ledger.errors import Unreadable


def parse_url(url: str) -> sa.URL:
    advice = "must be postgresql://USER@HOST/NAME or sqlite:///PATH"
    try:
        parsed = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        raise Unreadable("BAD_DATABASE_URL", "--database-url", advice) from None
    if parsed.get_backend_name() in ("postgres", "postgresql"):
        return parsed.set(drivername="postgresql+psycopg")
    if parsed.get_backend_name() != "sqlite" or parsed.database in (None, "", ":memory:"):
        raise Unreadable("BAD_DATABASE_URL", "--database-url", advice)
    return parsed.set(drivername="sqlite")
