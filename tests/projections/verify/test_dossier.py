"""`verify` recomputes a level from a dossier, with no server."""

import base64
import copy
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from keys.ed25519 import PrivateKey
from keys.note import VerifierKey
from ledger.events import predicates as p
from tests.support import manifests as m
from tests.support.commands import kiledger
from tests.support.databases import DATABASES, new_database
from tests.support.desk import ORIGIN, Desk
from tests.support.servers import Server
from tests.support.shared import EXAMPLES


@pytest.fixture(scope="module", params=DATABASES)
def kept(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dossier")
    with new_database(request, request.param) as url, Desk(folder / "data", url) as desk:
        desk.ingest(m.IMPLEMENTATION)
        run, other, stolen = desk.run(evidence=m.LOGS), desk.run(), desk.runner("south", "s")
        desk.ingest(m.WORKLOAD)
        desk.rerun(run, desk.runner()), desk.rerun(run, stolen), desk.rerun(other, stolen)
        desk.redact(run, desk.attest(run).event), desk.attest(other), desk.revoke(PrivateKey.generate())
        desk.revoke(stolen, 0)
        desk.send(p.RunSuperseded(by=other, reason="newer"), run)
        with Server(desk.home.folder, url) as server:
            kiledger("dossier", run, "-o", folder / "dossier.json", "--url", server.url)
            kiledger("export", "-o", folder / "log.jsonl", "--url", server.url)
    file = folder / "dossier.json"
    return SimpleNamespace(
        file=file,
        export=folder / "log.jsonl",
        document=json.loads(file.read_bytes()),
        key=desk.log_key,
        run=run,
        other=other,
    )


def verify(kept, document, code):
    return kiledger("verify", "-", "--log-key", kept.key, stdin=json.dumps(document), code=code)


def test_the_level_is_recomputed_offline(kept):
    verified = kiledger("verify", kept.file, "--log-key", kept.key, "--json").json
    assert (verified["run"], verified["level"], verified["erased"]) == (kept.run, "verified", 1)
    assert verified["standing"]["supersededBy"] == kept.other
    assert "rest on the log's word" in kiledger("verify", kept.file, "--log-key", kept.key).out
    subjects = {json.loads(base64.b64decode(event["leaf"]))["subject"] for event in kept.document["events"]}
    assert {m.WORKLOAD.digest, m.IMPLEMENTATION.digest, m.PROTOCOL.digest, m.ENVIRONMENT.digest} <= subjects
    assert kept.other not in subjects
    kiledger("audit", kept.export, "--log-key", kept.key, "--against", kept.file)


def test_a_run_that_names_another_run_has_a_sound_dossier(sqlite_desk, tmp_path):
    other = sqlite_desk.run(environmentDigest=sqlite_desk.ingest(m.environment(product="other")))
    kiledger("dossier", sqlite_desk.run(implementationDigest=other), "-o", tmp_path / "d.json", *sqlite_desk.flags)
    kiledger(
        "audit", "-", "--log-key", sqlite_desk.log_key, "--against", tmp_path / "d.json", stdin=sqlite_desk.export()
    )


def flipped(text):
    data = bytearray(base64.b64decode(text))
    data[len(data) // 2] ^= 1
    return base64.b64encode(data).decode()


def test_any_changed_dropped_or_moved_event_fails(kept):
    verify(kept, kept.document, 0)
    assert len(kept.document["events"]) > 10
    for place, event in enumerate(kept.document["events"]):
        changes = [{"leaf": flipped(event["leaf"])}, {"proof": [flipped(event["proof"][0]), *event["proof"][1:]]}]
        if event["payload"]:
            changes += [{"payload": flipped(event["payload"])}, {"payload": None}]
        for replacement in (*([event | change] for change in changes), [], [event, event]):
            document = copy.deepcopy(kept.document)
            document["events"][place : place + 1] = replacement
            verify(kept, document, 1)
    verify(kept, kept.document | {"events": kept.document["events"][::-1]}, 1)


def test_the_cover_and_the_checkpoint_must_be_this_logs(kept):
    verify(kept, kept.document, 0)
    cover = kept.document["cover"]
    assert "BAD_COVER" in verify(kept, kept.document | {"cover": cover | {"payload": flipped(cover["payload"])}}, 1).err
    assert (
        "BAD_CHECKPOINT"
        in verify(kept, kept.document | {"checkpoint": kept.document["checkpoint"].replace("\n", "\n1", 1)}, 1).err
    )
    another = VerifierKey(ORIGIN, PrivateKey.generate().public)
    assert "WRONG_LOG_KEY" in kiledger("verify", kept.file, "--log-key", another, code=1).err
    assert "upgrade kiledger" in verify(kept, kept.document | {"format": "kiledger-dossier/v3"}, 2).err


WATCHED = """
import atexit, os, sys
def refuse_sockets(event, arguments):
    if event.startswith("socket."):
        os._exit(70)
sys.addaudithook(refuse_sockets)
heavy = {"litestar", "granian", "httpx", "sqlalchemy", "psycopg", "sqlite3", "alembic"}
atexit.register(lambda: heavy & set(sys.modules) and os._exit(71))
from cli.main import main
main()
"""


def test_offline_commands_open_no_socket_and_load_no_web_or_database_code(kept):
    def code(*arguments):
        environment = os.environ | {"KILEDGER_LOG_KEY": str(kept.key), "KILEDGER_URL": "http://127.0.0.1:1"}
        return subprocess.run(
            [sys.executable, "-c", WATCHED, *arguments], env=environment, capture_output=True
        ).returncode

    assert [code("digest", EXAMPLES), code("verify", kept.file), code("audit", kept.export)] == [0, 0, 0]
    assert code("show", kept.run) in (70, 71), "the watch itself works"
