"""Writes what this version stores, for all later versions to open: python -m tests.frozen.freeze

Run it once for a release.
"""

import itertools
import json
import re
import sqlite3
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import msgspec

from keys.ed25519 import PrivateKey
from ledger.events import predicates as p
from testbed.postgres import Cluster
from tests.frozen.keys import derived_key
from tests.frozen.python_names import record_names
from tests.frozen.replies import collect_replies, steady
from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.desk import Desk


def fill(desk):
    """Every event type that can be in a v1 log, every level and every verdict. All of it is fictional."""
    waiting = desk.run(1003, interval=(990, 1010))
    desk.ingest(m.WORKLOAD), desk.ingest(m.IMPLEMENTATION)
    best, disputed = desk.run(1000, interval=(995, 1005), evidence=m.LOGS), desk.run(1500, evidence=m.LOGS)
    old, retracted = desk.run(900), desk.run(800)
    runs = [waiting, best, disputed, old, retracted, desk.run(None, status="timeout"), desk.ingest(m.serving_run())]
    runs.append(desk.run(None, measurements=m.measured(1.25e-7), sourceNative={"source": "board", "externalId": "7"}))
    north, south, stolen = desk.runner(), desk.runner("south", "s1"), desk.runner("west", "w1")
    desk.rerun(best, north, samples=[999, 1000, 1001.5]), desk.rerun(best, south, 1020), desk.rerun(waiting, north)
    desk.rerun(disputed, north, 3000), desk.rerun(disputed, south, status="runtime_error")
    desk.rerun(old, north, status="incomplete_evidence"), desk.rerun(old, stolen, 900), desk.request(waiting, south)
    desk.revoke(stolen, 0)
    author = PrivateKey.generate()
    receipt, withdrawn = desk.attest(best, body="Même résultat ✓", observed_ns=1001), desk.attest(best, author)
    desk.send(p.AttestationWithdrawn(event=withdrawn.event), best, author), desk.revoke(author, by=author)
    desk.redact(best, desk.attest(best).event)
    desk.send(p.ReportResolved(event=desk.report(best).event, outcome="dismissed"), best)
    desk.send(p.SourceChecked(snapshot_digest=m.fake_digest("file"), outcome="matches"), best)
    desk.retract(retracted), desk.retract(waiting), desk.send(p.RunReinstated(reason="sound"), waiting)
    desk.send(p.RunSuperseded(by=best, reason="newer"), old)
    return runs, best, receipt


def freeze(folder, scratch):
    folder.mkdir()
    with (
        patch.object(PrivateKey, "generate", map(derived_key, itertools.count()).__next__),
        Desk(scratch / "data") as desk,
    ):
        runs, best, receipt = fill(desk)
        views = {run: desk.view(run) for run in runs}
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
        **{name: audited[name] for name in ("size", "root", "stateDigest")},
        "dossierLevel": views[best].evidence.level,
        "runs": {run: [view.evidence.level, view.evidence.contested, view.rank] for run, view in views.items()},
    }
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    collections = [collect_replies(folder, Path(tempfile.mkdtemp(dir=scratch))) for _ in range(2)]
    for name, promised in (("python", record_names(["kiledger"])), ("replies", steady(*collections))):
        (folder / f"{name}.json").write_text(json.dumps(promised, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        freeze(Path(__file__).parent / version("kernelindex-ledger"), Path(temporary))
