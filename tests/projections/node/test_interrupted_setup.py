"""`init`, `serve` on an empty folder and `restore` die at each step in turn, and are run again."""

import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from projections.node.folder import DataFolder, read_key
from projections.node.node import Node
from tests.support.commands import kiledger
from tests.support.databases import new_database
from tests.support.dying import dies_at

pytestmark = pytest.mark.slow

NEVER = -1
INIT = ("init", "--origin", "a.example")
FAULTS = [
    ("sqlite", "SIGKILL"),
    ("sqlite", "SIGTERM"),
    ("sqlite", "ENOSPC"),
    pytest.param("postgresql", "SIGKILL", marks=pytest.mark.postgresql),
]


def flags(home):
    return ["--data", home.folder, *(["--database-url", home.database_url] if home.database_url else [])]


def files(home):
    return {file.name for file in home.folder.iterdir() if not file.name.startswith(("ledger.db", "checkpoint"))}


def wrecks(request, tmp_path, database, how, *command):
    """The folder and database that the command leaves, for each step at which it can die."""
    for step in itertools.count():
        with new_database(request, database) as url:
            home = DataFolder(tmp_path / f"step-{step}", url)
            if not dies_at(step, how, *command, *flags(home)):
                assert step >= 6
                return
            yield home


def assert_usable(home):
    assert files(home) == {"log.key", "admin.key"}
    with Node(home) as node, node.reading() as reader:  # which holds log.key to event 0
        assert reader.size == 1
        assert reader.state.keys[read_key(home.admin_key_file).id].role == "admin"


@pytest.mark.parametrize(("database", "how"), FAULTS)
def test_init_can_be_run_again(request, tmp_path, database, how):
    for home in wrecks(request, tmp_path, database, how, *INIT):
        created = kiledger(*INIT, *flags(home), "--json").json
        with Node(home) as node:
            assert created["logKey"] == str(node.log_key)
        assert_usable(home)
        assert "ALREADY_INITIALISED" in kiledger(*INIT, *flags(home), code=1).err


def test_init_exist_ok_can_be_run_again(request, tmp_path):
    for home in wrecks(request, tmp_path, "sqlite", "SIGKILL", *INIT, "--exist-ok"):
        kiledger(*INIT, "--exist-ok", *flags(home))
        assert_usable(home)


@pytest.mark.parametrize("first", [("serve", "--port", "0"), INIT], ids=["serve", "init"])
def test_serve_finishes_what_was_interrupted(request, tmp_path, first):
    for home in wrecks(request, tmp_path, "sqlite", "SIGKILL", *first):
        assert not dies_at(NEVER, "SIGKILL", "serve", "--port", "0", *flags(home))
        assert_usable(home)


@pytest.mark.parametrize(("database", "how"), FAULTS)
def test_restore_can_be_run_again(request, sqlite_desk, tmp_path, database, how):
    sqlite_desk.attest(sqlite_desk.run())
    (export := tmp_path / "log.jsonl").write_bytes(sqlite_desk.export())
    wanted = kiledger("rebuild", "--check", *sqlite_desk.flags, "--json").json
    restore = ("restore", export, "--log-key", sqlite_desk.home.log_key_file)
    for home in wrecks(request, tmp_path, database, how, *restore):
        assert kiledger(*restore, *flags(home), "--json").json["stateDigest"] == wanted["stateDigest"]
        with Node(home) as node, node.reading() as reader:
            assert reader.size == wanted["size"]
        assert files(home) == {"log.key"}
        assert home.read_log_key().public == sqlite_desk.log_key.public


def test_no_key_signs_a_second_event_0_when_init_is_run_again_on_another_database(request, tmp_path):
    for home in wrecks(request, tmp_path, "sqlite", "SIGKILL", *INIT):
        earlier = {file.read_bytes() for file in home.folder.rglob("log.key")}
        elsewhere = DataFolder(home.folder, f"sqlite:///{home.folder}.db")
        if home.admin_key_file.exists():
            assert "ALREADY_INITIALISED" in kiledger(*INIT, *flags(elsewhere), code=1).err
            assert not elsewhere.holds_ledger()
        else:
            kiledger(*INIT, *flags(elsewhere))
            assert home.log_key_file.read_bytes() not in earlier


def test_a_log_key_whose_database_is_lost_gets_no_new_log(sqlite_desk, tmp_path):
    home = DataFolder(tmp_path / "lost")
    home.folder.mkdir()
    shutil.copy(sqlite_desk.home.log_key_file, home.log_key_file)
    for command in (INIT, ("serve", "--port", "0")):
        assert "ALREADY_INITIALISED" in kiledger(*command, *flags(home), code=1).err
    assert not home.holds_ledger()


def test_an_interrupted_init_is_not_finished_under_another_origin(request, tmp_path):
    for home in wrecks(request, tmp_path, "sqlite", "SIGKILL", *INIT):
        if home.holds_ledger():
            assert "a.example" in kiledger("init", "--origin", "b.example", *flags(home), code=1).err
            kiledger(*INIT, *flags(home))
            return
    pytest.fail("no step came after the commit")


def test_servers_that_start_together_on_an_empty_folder_make_one_ledger(tmp_path, database_url):
    home = DataFolder(tmp_path / "data", database_url)
    with ThreadPoolExecutor(3) as pool:
        assert not any(pool.map(lambda _: dies_at(NEVER, "SIGKILL", "serve", "--port", "0", *flags(home)), range(3)))
    assert_usable(home)
