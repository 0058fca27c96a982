"""What a redaction leaves behind."""

import base64
import subprocess
import time

import httpx

from keys.ed25519 import PrivateKey
from kiledger.client.client import LedgerClient
from ledger.events import predicates as p
from ledger.tlog.receipt import verify_receipt
from tests.support.commands import kiledger
from tests.support.servers import Server

SECRET = "Reach me at 12 Secret Street. "


def read_apart(file):
    """In another process: closing a SQLite file here would drop this process's locks on it."""
    return subprocess.run(["cat", file], capture_output=True).stdout


def holds_secret(data):
    words = b"12 Secret Street"
    # In base64 the words have three spellings, by where they start.
    return any(form in data for form in (words, *(base64.b64encode(words[shift:])[:16] for shift in range(3))))


def test_redaction_leaves_the_text_nowhere_and_old_receipts_still_verify(desk):
    run, key = desk.run(), PrivateKey.generate()
    with Server(desk.home.folder, desk.home.database_url) as server, httpx.Client(base_url=server.url) as http:

        def leaks():
            paths = [
                "/v1/events",
                "/v1/export",
                "/v1/reports",
                f"/v1/runs/{run}/dossier",
                *(f"/v1/events/{each.event}" for each in receipts),
            ]
            paths += [
                f"/v1/runs/{run}/{part}{at}" for part in ("history", "attestations") for at in ("", f"?at={filed}")
            ]
            places = {path: http.get(path).raise_for_status().content for path in paths}
            places |= {file.name: read_apart(file) for file in desk.home.folder.iterdir()}
            return {
                name
                for name, data in (
                    places | {"tables": repr(desk.dump()).encode(), "log": server.output().encode()}
                ).items()
                if holds_secret(data)
            }

        with LedgerClient(server.url) as client:
            said = [
                p.AttestationFiled(kind="reproduced", body=SECRET, author=SECRET),
                p.ReportFiled(reason="other", detail=SECRET * 130),
            ]
            envelopes = [client.sign(predicate, subject=run, key=key) for predicate in said]
            receipts, filed = [client.submit(each).receipt for each in envelopes], desk.size
            assert len(leaks()) >= 11, "the search can find the text"
            with desk.node.reading(snapshot=True):  # a long read, which holds up the scrub
                for receipt in receipts:
                    client.record(
                        p.ContentRedacted(event=receipt.event, reason="personal data"), subject=run, key=desk.admin
                    )
            assert [client.submit(each).new for each in envelopes] == [False, False]
        deadline = time.monotonic() + 10
        while leaks() and time.monotonic() < deadline:
            time.sleep(0.1)
        assert leaks() == set()
    assert [verify_receipt(receipt, desk.log_key)[0].event for receipt in receipts] == [
        receipt.event for receipt in receipts
    ]
    assert kiledger("audit", "-", "--log-key", desk.log_key, "--json", stdin=desk.export()).json["erased"] == 2
