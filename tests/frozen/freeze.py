"""Writes what this version stores, for all later versions to open: python -m tests.frozen.freeze

Run it once for a release.
"""

import itertools
import json
import re
import sqlite3
import tempfile
import time
from contextlib import closing
from datetime import timedelta
from functools import partial
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import msgspec

from keys.ed25519 import PrivateKey
from testbed.postgres import Cluster
from testbed.witness import Witness, policy_of
from tests.frozen.keys import derived_key
from tests.frozen.python_names import record_names
from tests.frozen.replies import collect_replies, steady
from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.desk import Desk
from tests.support.histories import fill, fill_v2, fill_v3
from tests.support.seals import Signer, certificate, cosigned, saved, store_witnessed


def freeze_release(folder, scratch):
    """A ledger under policy v1, with the release's replies and names, and one that is rekeyed and under v3."""
    freeze_ledger(folder, scratch / "v1", upgraded=False)
    freeze_ledger(folder.with_name(f"{folder.name}-v3"), scratch / "v3", upgraded=True)
    collections = [collect_replies(folder, Path(tempfile.mkdtemp(dir=scratch))) for _ in range(2)]
    for name, promised in (("python", record_names(["kiledger"])), ("replies", steady(*collections))):
        (folder / f"{name}.json").write_text(json.dumps(promised, indent=1, ensure_ascii=False) + "\n")


def freeze_proofs(desk, run, folder, *, stored):
    """An audited certificate, an evidence dossier, a witnessed checkpoint and tables.

    With `stored`, the ledger keeps the auditor's and the witnesses' signatures, so that its backup has them.
    """
    auditor = Signer(key=derived_key(1000))
    saved(folder, auditor.signed(certificate(desk, run)), "certificate.json")
    (folder / "auditor.vkey").write_text(f"{auditor.verifier}\n")
    kiledger("dossier", run, "--evidence", "--at", desk.size - 1, "-o", folder / "evidence.json", *desk.flags)
    kiledger("tables", folder / "tables", "--at", desk.size, *desk.flags)
    with Witness("ed25519.example", "") as first, Witness("ml-dsa.example", "", ml_dsa=True) as second:
        (folder / "witnessed.checkpoint").write_text(witnessed := cosigned(desk, first, second))
        (folder / "witnesses.policy").write_text(re.sub(r" http\S+", "", policy_of([first, second], 2)))
    if stored:
        auditor.audit(desk), store_witnessed(desk, witnessed)


def submit_outputs(desk, run, runner, scratch):
    """A result with its record and raw outputs, as a runner publishes them."""
    (scratch / "environment.json").write_text(json.dumps(m.ENVIRONMENT.document))
    flags = ["--environment", scratch / "environment.json", "--key", desk.key_file(runner), *desk.flags]
    for value in range(998, 1003):
        (scratch / f"{value}.json").write_text(json.dumps({"samplesNs": [value]}))
        flags += ["--from", scratch / f"{value}.json"]
    kiledger("rerun", "submit", run, desk.request(run, runner, repeats=5), *flags)


def freeze_ledger(folder, scratch, *, upgraded):
    folder.mkdir(), scratch.mkdir()
    with (
        patch.object(PrivateKey, "generate", map(derived_key, itertools.count()).__next__),
        Desk(scratch / "data") as desk,
    ):
        # An unanswered request must have expired by the time that its replies are recorded.
        desk.request = partial(desk.request, expires_in=timedelta(seconds=3))
        runs, best, receipt = fill(desk)
        if upgraded:
            approver, _ = fill_v2(desk, best)
            desk.rekey(approver)
            submit_outputs(desk, best, fill_v3(desk, best, approver), scratch)
            receipt = desk.attest(best)
        views = {run: desk.view(run) for run in runs}
        freeze_proofs(desk, best, folder, stored=upgraded)
    time.sleep(3)
    if upgraded:
        kiledger("cite", *runs[:3], "-o", folder / "cited", *desk.flags)
        kiledger("backup", folder / "backup", *desk.flags)
    kiledger("export", "-o", folder / "export.jsonl", *desk.flags)
    kiledger("dossier", best, "-o", folder / "dossier.json", *desk.flags)
    (folder / "receipt.json").write_bytes(msgspec.json.encode(receipt))
    with closing(sqlite3.connect(desk.node.database.file)) as connection:
        (folder / "sqlite.sql").write_text("\n".join(connection.iterdump()) + "\n")
    with Cluster() as cluster:
        kiledger(
            "restore",
            folder / "export.jsonl",
            "--data",
            scratch / "copy",
            "--database-url",
            cluster.url,
            "--log-key",
            desk.log_key,
        )
        dump = cluster.run("pg_dump", "--inserts", "--no-owner", "--no-privileges", cluster.url)
        (folder / "postgresql.sql").write_text(re.sub(r"(?m)^(--|\\(un)?restrict).*\n+", "", dump))
    audited = kiledger("audit", folder / "export.jsonl", "--log-key", desk.log_key, "--json").json
    expected = {
        "logKey": str(desk.log_key),
        "logKeyNumber": next(n for n in itertools.count() if derived_key(n).public == desk.log_key.public),
        **{name: audited[name] for name in ("size", "root", "stateDigest")},
        "dossierLevel": views[best].evidence.level,
        "runs": {run: [view.evidence.level, view.evidence.contested, view.rank] for run, view in views.items()},
    }
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        freeze_release(Path(__file__).parent / version("kernelindex-ledger"), Path(temporary))
