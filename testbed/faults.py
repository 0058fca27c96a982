"""Clients that keep writing during faults, and a check that every event with a receipt is still in the log."""

import secrets
import threading
import time
from collections.abc import Sequence
from typing import Final, Self

from keys.ed25519 import PrivateKey
from keys.note import VerifierKey
from kiledger.client.client import LedgerClient
from ledger.events.predicates import AttestationFiled
from ledger.tlog.checkpoint import open_checkpoint, require_extends
from ledger.tlog.receipt import Receipt, verify_receipt
from projections.node import rebuild
from projections.node.folder import DataFolder
from projections.node.node import Node

_MAX_SECONDS: Final = 3600
_MAX_EVENTS: Final = 500_000


class Writers:
    """A verifying client for each URL. Each sends one note after another until the `with` block ends."""

    def __init__(
        self, urls: Sequence[str], log_key: VerifierKey, run: str, *, patience_s: float = 60, pause_s: float = 0
    ) -> None:
        # The number of receipts that each URL has given.
        self.acknowledged: Final = dict.fromkeys(urls, 0)
        self._patience_s, self._pause_s, self._counting = patience_s, pause_s, threading.Lock()
        self.receipts: Final[list[Receipt]] = []
        self._log_key, self._run = log_key, run
        self._failures: list[Exception] = []
        self._stop, self._connected = threading.Event(), threading.Barrier(len(urls) + 1, timeout=60)
        self._threads = [threading.Thread(target=self._write, args=(url,), daemon=True) for url in urls]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        self._connected.wait()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._stop.set()
        # After a failure, a writer may be waiting for a frozen process, which is thawed only after this returns.
        if failure is None:
            for thread in self._threads:
                thread.join()
        self.raise_failure()

    def raise_failure(self) -> None:
        if self._failures:
            raise self._failures[0]

    def await_more(self, count: int = 20) -> None:
        wanted, deadline = len(self.receipts) + count, time.monotonic() + self._patience_s
        while len(self.receipts) < wanted:
            if self._failures or time.monotonic() > deadline:
                raise TimeoutError("the writers made no progress")
            time.sleep(0.005)

    def _write(self, url: str) -> None:
        key, deadline = PrivateKey.generate(), time.monotonic() + _MAX_SECONDS
        try:
            with LedgerClient(url, log_key=self._log_key, patience_s=self._patience_s) as client:
                client.checkpoint()
                self._connected.wait()
                while not self._stop.is_set() and time.monotonic() < deadline and len(self.receipts) < _MAX_EVENTS:
                    note = AttestationFiled(kind="reproduced", body="Under load.", nonce=secrets.token_hex(8))
                    self.receipts.append(client.record(note, subject=self._run, key=key).receipt)
                    with self._counting:
                        self.acknowledged[url] += 1
                    self._stop.wait(self._pause_s)
        except Exception as failure:
            self._failures.append(failure)


def require_intact(home: DataFolder, receipts: Sequence[Receipt]) -> int:
    """Check that each receipt verifies and is in the log, and that the tables match the log. Returns its size."""
    with Node(home, read_only=True) as node:
        report = rebuild.check(node.database, node.log_key)  # also finds a gap in the event indexes
        if report.tables:
            raise AssertionError(f"the projections differ from the log: {report.differences[:3]}")
        with node.reading() as reader:
            final = open_checkpoint(reader.head.checkpoint, node.log_key)
            for receipt in receipts:
                require_extends(verify_receipt(receipt, node.log_key)[1], final, reader.log.nodes)
                if reader.log.entries([receipt.index])[receipt.index].leaf != receipt.leaf:
                    raise AssertionError(f"event {receipt.index} is not the one that was acknowledged")
    return report.size
