"""The client takes nothing on trust."""

import itertools
import time

import httpx
import msgspec
import pytest

from keys.ed25519 import PrivateKey
from kiledger.client.client import LedgerClient
from kiledger.client.ingestion import ingest
from kiledger.readers.found import FoundManifest
from ledger import limits
from ledger.errors import Invalid, Tampering
from ledger.events import predicates as p
from tests.support import manifests as m
from tests.support.desk import encoded
from tests.support.meddler import Meddler

NOTE = p.AttestationFiled(kind="reproduced", body="b")


def test_every_receipt_is_checked(served):
    run = served.run()
    with LedgerClient(served.url, transport=Meddler(lambda request: None)) as client:
        assert client.record(NOTE, subject=run, key=PrivateKey.generate()).new
    real = served.http.post("/v1/events", content=encoded(served.sign(NOTE, run))).json()
    lines = real["proof"].split("\n")
    for code, receipt in (
        ("BAD_RECEIPT", real),  # true, but for another event
        ("BAD_PROOF", real | {"proof": "\n".join(lines[:2] + lines[3:])}),
        ("BAD_CHECKPOINT", real | {"proof": real["proof"].replace(f"\n{served.size}\n", "\n999\n")}),
    ):
        lying = Meddler(lambda request, receipt=receipt: request.method == "POST" and httpx.Response(201, json=receipt))
        with LedgerClient(served.url, transport=lying) as client, pytest.raises(Tampering, match=code):
            client.record(NOTE, subject=run, key=PrivateKey.generate())


def test_batches_that_overtake_each_other_change_no_starting_level(served, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_EVENTS", 2)
    workloads = [m.workload(tokens) for tokens in range(100, 106)]
    runs = [m.run(workloadDigest=each.digest, evidence=m.LOGS) for each in reversed(workloads)]
    found = [FoundManifest(each, "file", p.Source(slug="test")) for each in (*runs, m.IMPLEMENTATION, *workloads)]
    pauses = itertools.chain([0, 0, 1], itertools.repeat(0))  # the last workloads are late
    uneven = Meddler(lambda request: request.url.path.endswith("/batch") and time.sleep(next(pauses)))
    with LedgerClient(served.url, transport=uneven) as client:
        assert ingest(client, found, served.admin).appended == 13
        assert {client.run(each.digest).evidence.level for each in runs} == {"reproducible"}


def test_no_run_is_sent_after_a_manifest_that_it_needs_was_refused(served):
    workload = m.workload(200)
    run = m.run(workloadDigest=workload.digest, evidence=m.LOGS)
    damaged = msgspec.structs.replace(workload, document=m.workload(201).document)
    found = [FoundManifest(each, "file", p.Source(slug="test")) for each in (run, damaged)]
    size = served.size
    with LedgerClient(served.url) as client, pytest.raises(Invalid, match=r"file: WorkloadCase .*DIGEST_MISMATCH"):
        # Checking is slower than sending, so the run would be on its way before the refusal is reported.
        client.check_batch = lambda *given, check=client.check_batch: time.sleep(0.5) or check(*given)
        ingest(client, found, served.admin)
    assert served.size == size
