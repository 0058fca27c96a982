"""Database URLs lead where libpq says they do, and their passwords are never printed."""

import shutil
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest
from psycopg.conninfo import conninfo_to_dict

from ledger.store.database import Database
from testbed.postgres import Cluster
from testbed.serving import free_port
from tests.support.commands import kiledger


def driver_arguments(url):
    engine = Database(url).engine
    arguments = engine.dialect.create_connect_args(engine.url)[1]
    return {name: str(value) for name, value in arguments.items() if name != "context"}


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://",
        "postgres://u:p%40%2F@a/db",
        "postgresql://u@a:5432,b:5433/db?target_session_attrs=read-write",
        "postgresql://a,b:5433/db",
        "postgresql://a,b/db",
        "postgresql://[::1]:5432,[::2]:5433/d%20b",
        "postgresql://u@[::1]/db",
        "postgresql:///db?host=/run/postgresql",
        "postgresql://:5433/db?host=/run/postgresql",
        "postgresql://%2Frun%2Fpostgresql/db",
        "postgresql://u@%2Frun%2Fpostgresql:5433,b:1/db",
        "postgresql://?host=a,b&port=1,2&dbname=db&user=u&password=p",
        "postgresql://a:5432/db?user=me@example.org&password=p@q",
        "postgresql://u:p?q@a/db?ssl=true&options=-c%20jit%3Doff",
    ],
)
def test_libpqs_forms_mean_what_they_mean_to_libpq(url):
    wanted = {name: value for name, value in conninfo_to_dict(url).items() if value.strip(",")}
    assert {name: value for name, value in driver_arguments(url).items() if value.strip(",")} == wanted


@pytest.mark.parametrize(
    ("url", "same"),
    [
        ("postgresql+psycopg://u@a/db", "postgresql://u@a/db"),
        ("postgresql+psycopg2://u:p/q?%@a/db", "postgresql://u:p%2Fq%3F%25@a/db"),
        ("postgresql://u:12/q@a/db", "postgresql://u:12%2Fq@a/db"),
        ("postgresql://me@corp:p@a/db", "postgresql://me%40corp:p@a/db"),
        ("postgresql://u@/db?host=a:1&host=b:2", "postgresql://u@a:1,b:2/db"),
        ("postgresql://u@/db?host=a,b&port=1", "postgresql://u@a:1,b:1/db"),
        ("postgresql://x:1/db?host=a&host=/run/x y", "postgresql://a:1,%2Frun%2Fx%20y:1/db"),
        ("postgresql://[fe80::1%eth0]/db", "postgresql:///db?host=fe80::1%25eth0"),
        ("postgresql://a/db?ssl=true&sslmode=disable", "postgresql://a/db?sslmode=require"),
        ("postgresql://a/db?options=-c+jit=off", "postgresql://a/db?options=-c%20jit%3Doff"),
    ],
)
def test_other_spellings(url, same):
    assert driver_arguments(url) == driver_arguments(same)


@pytest.mark.parametrize(
    ("url", "code"),
    [
        ("postgresql://u:SECRET@{at},{at}/db", 3),
        ("postgresql://u:SECRET@%2Fno%2Fsuch%2Ffolder/db", 3),
        ("postgresql://{at}/db?password=SECRET&sslpassword=SECRET", 3),
        ("postgresql://{at}/db?user=me@corp&password=SECRET@SECRET", 3),
        ("postgresql://u:SECRET/SECRET@{at}/db", 3),
        ("postgresql://u:SECRET@SECRET@{at}/db", 2),
        ("postgresql://u:SECRET@SECRET/SECRET@{at}/db", 2),
        ("postgresql://{at}/db?password=SECRET&SECRET", 2),
        ("postgresql://{at}/db&password=SECRET", 2),
        ("postgresql://u:SECRET@{at}/db?connect_timeout=soon", 2),
        ("postgresql://u:SECRET@{at}/db?port=1,2", 2),
        ("postgresql://u:SECRET/db", 2),
        ("sqlite://u:SECRET@/x.db", 2),
        ("mysql://u:SECRET@{at}/db", 2),
        ("host=127.0.0.1 password=SECRET", 2),
    ],
)
def test_no_password_is_printed(url, code):
    done = kiledger("migrate", "--json", "--database-url", url.format(at=f"127.0.0.1:{free_port()}"), code=code)
    assert "SECRET" not in done.out + done.err


@pytest.mark.postgresql
@pytest.mark.slow
def test_a_ledger_is_reached_by_socket_and_past_a_dead_host(request, postgres_binaries, tmp_path):
    sockets = Path(tempfile.mkdtemp())  # short, and open to the server's user
    request.addfinalizer(lambda: shutil.rmtree(sockets))
    sockets.chmod(0o777)
    with Cluster(f"unix_socket_directories = '{sockets}'") as cluster:
        listed = f"postgresql://postgres@127.0.0.1:{free_port()},127.0.0.1:{cluster.port}/postgres"
        kiledger("init", "--origin", "a.example", "--data", tmp_path, "--database-url", listed, process=True)
        assert (
            listed
            in kiledger("init", "--origin", "a.example", "--data", tmp_path, "--database-url", listed, code=1).err
        )
        for url in (
            f"postgresql:///postgres?host={sockets}&port={cluster.port}&user=postgres",
            f"postgresql://postgres@{quote(str(sockets), safe='')}:{cluster.port}/postgres",
        ):
            assert kiledger("rebuild", "--check", "--database-url", url, "--json").json["size"] == 1
