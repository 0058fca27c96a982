"""Reads that never end by themselves. Run first in a server, this makes some requests into such reads."""

import time

import sqlalchemy as sa

_ENDLESS = sa.text("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n")
ENDLESS_LIMIT = 999


def install():
    """A page of `ENDLESS_LIMIT` runs or events never ends, nor does an export. A visitor may not read for 1 s."""
    from api import server
    from projections.queries import lookups, search
    from projections.queries.reader import LedgerReader

    def endless(query):
        def read(reader, *arguments, **options):
            if ENDLESS_LIMIT in arguments:
                reader.session.select(sa.text("SELECT pg_sleep(60)") if reader.session.postgres else _ENDLESS)
            return query(reader, *arguments, **options)

        return read

    search.run_page, lookups.event_page = endless(search.run_page), endless(lookups.event_page)
    LedgerReader.export = lambda *_: (time.sleep(0.02) or b"\n" for _ in range(3000))
    server._UNREAD_S = 1
