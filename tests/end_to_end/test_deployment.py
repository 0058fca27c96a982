"""The compose file, validated, and its commands run outside containers against a PostgreSQL with passwords."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import psycopg
import pytest
from ruamel.yaml import YAML

from testbed.postgres import Cluster, binaries
from tests.support.commands import kiledger
from tests.support.servers import Server
from tests.support.shared import EXAMPLES, ROOT

pytestmark = pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not installed")
SETTINGS = {
    "KILEDGER_ORIGIN": "ledger.example.org",
    "POSTGRES_PASSWORD": "own'er@/",
    "SERVICE_PASSWORD": "ser'vice@/",
    "STORE_PASSWORD": "sto're@/",
}


def compose(settings, folder):
    (folder / "empty.env").touch()  # in place of the user's own .env
    command = ["docker-compose", "--env-file", folder / "empty.env", "config"]
    return subprocess.run(
        command, cwd=ROOT, env={"PATH": os.environ["PATH"], **settings}, capture_output=True, text=True
    )


@pytest.mark.parametrize("missing", SETTINGS)
def test_nothing_starts_with_a_default_password_or_origin(missing, tmp_path):
    done = compose({name: value for name, value in SETTINGS.items() if name != missing}, tmp_path)
    assert done.returncode != 0 and missing in done.stderr


def test_the_same_commands_give_a_service_that_cannot_alter_the_log(postgres_binaries, tmp_path):
    services = YAML(typ="safe").load(compose(SETTINGS, tmp_path).stdout)["services"]
    with Cluster() as cluster:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

        def environment(service):
            stated = {
                name: str(value).replace("db:5432", f"127.0.0.1:{cluster.port}")
                for name, value in services[service]["environment"].items()
            }
            return {"PATH": path, "KILEDGER_DATA": str(tmp_path / "data"), **stated}

        # What the postgres image does at its first start.
        setup = [
            "-c",
            "CREATE DATABASE kiledger",
            "-c",
            "ALTER ROLE postgres PASSWORD 'own''er@/'",
            "-f",
            ROOT / "deploy/service-role.sql",
        ]
        subprocess.run(
            [binaries() / "psql", "-v", "ON_ERROR_STOP=1", cluster.url, *setup], env=environment("db"), check=True
        )
        (cluster.data / "pg_hba.conf").write_text("host all all 127.0.0.1/32 scram-sha-256\n")
        cluster.run("pg_ctl", "reload", "-D", str(cluster.data))
        for _ in ("the first up", "every later one"):
            subprocess.run(services["init"]["command"], env=environment("init"), check=True)
        admin = (tmp_path / "data/admin.key").rename(tmp_path / "admin.key")
        assert services["ledger"]["command"] == ["kiledger", "serve", "--host", "0.0.0.0"]  # here on loopback alone
        with Server(None, environment=environment("ledger")) as server:
            health = [
                part.replace(":8000", f":{server.port}") for part in services["ledger"]["healthcheck"]["test"][1:]
            ]
            subprocess.run(health, env={"PATH": path}, check=True)
            signing = ["--url", server.url, "--key", admin, "--json"]
            kiledger("ingest", EXAMPLES / "fictional-softmax.json", *signing)
            kiledger("keygen", tmp_path / "me.key")
            note = kiledger(
                "attest",
                "fictional-demo/softmax",
                "--kind",
                "reproduced",
                "--body",
                "b",
                *signing,
                "--key",
                tmp_path / "me.key",
            ).json
            kiledger("redact", note["event"], "--reason", "r", *signing)
            assert httpx.get(f"{server.url}/v1/events/{note['event']}").json()["payload"] is None
            assert "vice@" not in server.output()
        url = environment("ledger")["KILEDGER_DATABASE_URL"]
        with psycopg.connect(url, password=SETTINGS["SERVICE_PASSWORD"], autocommit=True) as service:
            for statement in (
                "TRUNCATE events",
                "DELETE FROM events",
                "UPDATE events SET leaf = hashes",
                "UPDATE history SET level = 'verified'",
                "ALTER TABLE events DISABLE TRIGGER ALL",
                "DROP TABLE events",
                "DROP FUNCTION allow_erasure CASCADE",
                "SET session_replication_role = replica",
            ):
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    service.execute(statement)
            with pytest.raises(psycopg.IntegrityError):
                service.execute("UPDATE events SET payload = NULL WHERE log_index = 1")
