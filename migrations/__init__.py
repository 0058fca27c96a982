"""Alembic revisions of the database schema. `kiledger migrate` applies them.

A user's project may have a `migrations` package of its own, so nothing imports this one by name.
`ledger/store/revisions.py` finds the folder by its path.
"""
