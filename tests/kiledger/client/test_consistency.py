"""Processes that share a state folder hold a log to one history, at every address, and accuse no honest one."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from keys.ed25519 import PrivateKey
from keys.note import VerifierKey
from kiledger.client.client import LedgerClient
from kiledger.client.trust import Trust, file_name, state_folder
from ledger.errors import Tampering
from ledger.events import predicates as p
from tests.support.commands import kiledger
from tests.support.desk import Desk
from tests.support.forgery import Forgery
from tests.support.front import Front
from tests.support.servers import Server

pytestmark = pytest.mark.slow

NOTE = p.AttestationFiled(kind="reproduced", body="b")


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """One log key behind four servers: `honest`, a `lagging` copy of it, and a shorter and a longer fork."""
    folder = tmp_path_factory.mktemp("histories")
    with Desk(folder / "honest") as desk, ExitStack() as stack:
        run = desk.run()
        copies = {name: Forgery(desk) for name in ("lagging", "shorter", "longer")}
        for history in (copies["shorter"], *[copies["longer"]] * 5):
            history.append(NOTE, run)
        for _ in range(3):
            desk.attest(run)
        for name, copy in copies.items():
            kiledger("restore", "-", "--data", folder / name, "--log-key", desk.home.log_key_file, stdin=copy.export())
        urls = {name: stack.enter_context(Server(folder / name)).url for name in ("honest", *copies)}
        yield SimpleNamespace(run=run, key=desk.log_key, **urls)


def visit(url, **options):
    return kiledger("key", "list", "--url", url, **options)


def remembered():
    return {file: file.read_text() for file in state_folder().rglob("*.checkpoint")}


@pytest.mark.parametrize(
    "call",
    [
        lambda client, log: client.checkpoint(),
        lambda client, log: client.remember(client.unproved_checkpoint()),
        lambda client, log: client.event(0),
        lambda client, log: client.dossier(log.run),
    ],
)
def test_a_long_lived_client_does_not_overwrite_what_another_process_remembered(log, call):
    with Front(log.lagging) as front, LedgerClient(front.url, state=state_folder()) as client:
        client.checkpoint()
        front.upstream = log.honest
        visit(front.url, process=True)
        before, front.upstream = remembered(), log.longer
        with pytest.raises(Tampering, match="FORK"):
            call(client, log)
        assert remembered() == before
        assert "FORK" in visit(front.url, code=1).err


def test_a_checkpoint_remembered_while_a_proof_is_fetched_is_not_overwritten(log):
    def overtake(request):
        if request.route.startswith("/tile/"):
            front.answer, front.upstream = lambda request: None, log.honest
            visit(front.url, process=True)
            front.upstream = log.longer

    with Front(log.lagging) as front, LedgerClient(front.url, state=state_folder()) as client:
        client.checkpoint()
        front.answer, front.upstream = overtake, log.longer
        with pytest.raises(Tampering, match="FORK"):
            client.checkpoint()


def test_a_shorter_fork_at_a_second_address_is_caught_with_the_state_of_release_1_0(log):
    with LedgerClient(log.honest) as client:
        files = {
            f"pins/{file_name(log.honest)}": f"{log.key}\n{log.honest}\n",
            f"logs/{file_name(str(log.key))}/{file_name(log.honest)}.checkpoint": client.checkpoint().text,
        }
    for name, text in files.items():
        (state_folder() / name).parent.mkdir(parents=True)
        (state_folder() / name).write_text(text)
    assert "FORK" in visit(log.shorter, code=1, process=True).err
    assert visit(log.lagging).err == visit(log.honest).err == ""


@pytest.mark.parametrize("status", [200, 404, 503, None], ids=["other-content", "emptied", "down", "gone"])
def test_a_lagging_copy_is_not_accused_when_the_first_address_gives_no_proof(log, status):
    with ExitStack() as stack:
        first = stack.enter_context(Front(log.honest))
        visit(first.url)
        first.answer = lambda request: (status, {}, [bytes(32 * int(request.route.rpartition("/")[2]))])
        if status is None:
            stack.close()
        with LedgerClient(log.lagging, state=state_folder()) as client, pytest.warns(match="not yet compared"):
            client.checkpoint()


def test_a_fork_that_could_not_be_compared_is_caught_once_the_first_address_is_back(log):
    with Front(log.honest) as first:
        visit(first.url)
        first.answer = lambda request: (503, {}, [])
        assert "not yet compared" in visit(log.shorter, process=True).err
        first.answer = lambda request: None
        assert "FORK" in visit(first.url, code=1).err


def test_busy_clients_that_share_a_state_folder_accuse_nobody(sqlite_desk):
    def write(url):
        with LedgerClient(url, state=state_folder()) as client:
            for _ in range(10):
                client.record(NOTE, subject=run, key=PrivateKey.generate())
                client.checkpoint()

    run = sqlite_desk.run()
    with Server(sqlite_desk.home.folder) as server, Front(server.url) as front, ThreadPoolExecutor(4) as pool:
        list(pool.map(write, [server.url, front.url] * 2))
    assert max(int(text.split("\n")[1]) for text in remembered().values()) == sqlite_desk.size


@pytest.mark.parametrize(
    "read",
    [
        lambda client, run: client.ledger(),
        lambda client, run: client.run(run),
        lambda client, run: client.manifest(run),
        lambda client, run: client.held([run]),
        lambda client, run: list(client.runs()),
        lambda client, run: list(client.history(run)),
        lambda client, run: list(client.granted_keys()),
    ],
)
def test_the_wrong_log_key_fails_every_read(log, read):
    with LedgerClient(log.honest, log_key=log.key) as client:
        assert read(client, log.run)
    with LedgerClient(log.honest, log_key=VerifierKey(log.key.name, PrivateKey.generate().public)) as client:
        for _ in range(2):
            with pytest.raises(Tampering, match="WRONG_LOG_KEY"):
                read(client, log.run)


@pytest.mark.parametrize("content", ["", "half a k"])
def test_an_unusable_pin_yields_to_a_given_key_and_to_nothing_else(log, content):
    visit(log.honest)
    Trust(state_folder(), log.honest).pin_file.write_text(content)
    assert "BAD_PIN" in visit(log.honest, code=2).err
    kiledger("key", "list", "--url", log.honest, "--log-key", log.key, process=True)
    visit(log.honest)
