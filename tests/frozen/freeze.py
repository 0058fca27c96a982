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
from testbed.postgres import Cluster
from tests.frozen.keys import derived_key
from tests.frozen.python_names import record_names
from tests.frozen.replies import collect_replies, steady
from tests.support.commands import kiledger
from tests.support.desk import Desk
from tests.support.histories import fill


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
