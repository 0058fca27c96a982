"""What the ledger is measured against."""

import os
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

import sqlalchemy as sa
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate
from nacl.signing import SigningKey


def verify_rate() -> float:
    """V: one core's PyNaCl Ed25519 verifications of 1 KB a second."""
    key = SigningKey.generate()
    signed, verify, count = bytes(key.sign(os.urandom(1024))), key.verify_key.verify, 6000
    started = time.perf_counter()
    for _ in range(count):
        verify(signed)
    return count / (time.perf_counter() - started)


class Note(Aggregate):
    def __init__(self, body: str) -> None:
        self.body = body


def eventsourcing_rate(database_url: str, count: int, writers: int = 8) -> float:
    """Unsigned events a second, each saved durably by itself, in this process."""
    url = sa.make_url(database_url)
    place = {"DBNAME": url.database, "HOST": url.host, "PORT": url.port, "USER": url.username, "PASSWORD": "unused"}
    settings = {f"POSTGRES_{name}": str(value) for name, value in {**place, "POOL_SIZE": writers}.items()}
    application = Application[UUID](env={"PERSISTENCE_MODULE": "eventsourcing.postgres", **settings})

    def write(share: int) -> None:
        for _ in range(share):
            application.save(Note(secrets.token_hex(250)))

    with ThreadPoolExecutor(writers) as threads:
        list(threads.map(write, [8] * writers))  # opens the connections and prepares the statements
        started = time.perf_counter()
        list(threads.map(write, [count // writers] * writers))
        seconds = time.perf_counter() - started
    application.close()
    return count // writers * writers / seconds
