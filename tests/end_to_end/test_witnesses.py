"""Real nodes with witnesses that follow the specification, fail, lie or remember more than the database."""

import shutil
import threading

import httpx
import pytest

from testbed.witness import Witness, policy_of
from tests.support.commands import kiledger
from tests.support.desk import fork_of
from tests.support.front import Front
from tests.support.nodes import NOTE, assert_unavailable, metric, node, post, wait_until


class Network:
    """Three witnesses, of which two are enough."""

    def __init__(self, stack, desk, tmp_path):
        self.all = [
            stack.enter_context(Witness(name, str(desk.log_key), ml_dsa=name == "w3")) for name in ("w1", "w2", "w3")
        ]
        self.policy = tmp_path / "witnesses.policy"
        self.policy.write_text(policy_of(self.all, 2))
        self.flags = ("--witnesses", str(self.policy))

    def await_size(self, size):
        wait_until(lambda: all(each.size == size for each in self.all))


def witnessed_size(server):
    reply = httpx.get(f"{server.url}/v1/witnessed")
    return int(reply.text.split("\n")[1]) if reply.is_success else None


def test_proofs_under_the_witnessed_checkpoint_meet_the_quorum_offline(desk, stack, tmp_path):
    network, old = Network(stack, desk, tmp_path), desk.run()
    server, file = node(stack, desk, *network.flags), tmp_path / "proof.json"

    def verify(*command, code=0):
        kiledger(*command, "-o", file, "--url", server.url)
        return kiledger("verify", file, "--log-key", desk.log_key, *network.flags, "--json", code=code).json

    event, size = desk.attest(old).event, desk.size
    wait_until(
        lambda: httpx.get(f"{server.url}/v1/witnessed").text.count("— ") == 4 and witnessed_size(server) == desk.size
    )
    assert metric(server, "kiledger_witnessed_size") == size and metric(server, "kiledger_witnessed_age_seconds") < 30
    for each in network.all:
        each.interfere = lambda: (503, "")
    new = desk.run()
    assert verify("receipt", event, "--witnessed")["witnessed"]["witnesses"] == ["w1", "w2", "w3"]
    assert verify("dossier", old, "--evidence", "--witnessed").items() >= {"at": size, "size": size}.items()
    assert verify("receipt", event, code=1)["error"]["code"] == "TOO_FEW_WITNESSES"
    for path in (
        f"/v1/events/{size}?",
        f"/v1/runs/{new}/dossier?scope=evidence&",
        f"/v1/runs/{old}/dossier?scope=evidence&at={size + 1}&",
    ):
        reply = httpx.get(f"{server.url}{path}witnessed=true")
        assert (reply.status_code, reply.json()["code"]) == (404, "NOT_WITNESSED")
    assert httpx.get(f"{server.url}/checkpoint").text.split("\n")[1] == str(size + 1)
    followed = kiledger("mirror", tmp_path / "copy", "--once", "--json", "--url", server.url, *network.flags)
    assert followed.json["witnessed"]["size"] == size and " ago." in followed.err
    assert f"Witnessed at size {size}" in kiledger("monitor", "--once", "--url", server.url, *network.flags).err


def test_no_answer_of_one_witness_stops_the_node_or_the_others(sqlite_desk, stack, tmp_path):
    desk, run, network = sqlite_desk, sqlite_desk.run(), Network(stack, sqlite_desk, tmp_path)
    odd, other = network.all[:2]
    odd.log_keys = []  # so it answers 404
    server = node(stack, desk, *network.flags)
    text = httpx.get(f"{server.url}/checkpoint").text.partition("\n\n")[0] + "\n"
    answers = [(400, ""), (403, ""), (409, "999999\n"), (409, "many"), (422, ""), (500, ""), (200, "?" * 200_000)]
    answers += [(200, odd.cosign(text.replace("\n", "0\n", 1))), (200, other.cosign(text))]
    odd.interfere = lambda: answers.pop() if answers else None
    while answers:
        assert post(server, desk.sign(NOTE, run)).status_code == 201
        wait_until(lambda: witnessed_size(server) == desk.size)
        assert "— w1" not in httpx.get(f"{server.url}/v1/witnessed").text
    odd.log_keys = [str(desk.log_key)]
    wait_until(lambda: "— w1" in httpx.get(f"{server.url}/v1/witnessed").text)
    assert {400, 403, 404, 409, 422, 500} <= set(odd.statuses) and "w1" in server.output()
    assert metric(server, 'kiledger_witness_answers_total{outcome="objection",witness="w1"}') >= 1


def test_a_hung_witness_delays_no_receipt_and_two_nodes_share_the_others(sqlite_desk, stack, tmp_path):
    desk, run, network = sqlite_desk, sqlite_desk.run(), Network(stack, sqlite_desk, tmp_path)
    servers = [node(stack, desk, *network.flags), node(stack, desk, *network.flags, folder=tmp_path / "second")]
    hung, released = threading.Event(), threading.Event()
    stack.callback(released.set)
    network.all[0].interfere = lambda: (hung.set(), released.wait(), None)[2]
    for server in servers * 2:
        assert post(server, desk.sign(NOTE, run)).status_code == 201
        assert hung.wait(10)
    wait_until(lambda: witnessed_size(servers[0]) == desk.size, 8)
    released.set()
    network.await_size(desk.size)
    assert [httpx.get(f"{each.url}/readyz").status_code for each in servers] == [200, 200]


@pytest.mark.parametrize("stale_events", [0, 2, 3], ids=["shorter", "another root", "a longer fork"])
def test_a_new_node_on_a_stale_database_refuses_to_write(sqlite_desk, stack, tmp_path, stale_events):
    desk, run, network = sqlite_desk, sqlite_desk.run(), Network(stack, sqlite_desk, tmp_path)
    stale = stack.enter_context(fork_of(desk, tmp_path / "stale"))
    for each in [desk] * 2 + [stale] * stale_events:
        each.attest(run)
    honest = node(stack, desk, *network.flags)
    network.await_size(desk.size)
    honest.kill()
    before, server = stale.dump(), node(stack, stale, *network.flags, folder=tmp_path / "new")
    detail = assert_unavailable(server, stale.sign(NOTE, run), "LOG_UNSAFE")
    assert all(name in detail for name in ("w1", "w2", "w3"))
    assert [httpx.get(server.url + path).status_code for path in ("/readyz", f"/v1/runs/{run}/dossier")] == [503, 503]
    assert stale.dump() == before and witnessed_size(server) is None
    if not stale_events:  # which the fork guard alone lets through
        assert post(node(stack, stale, folder=tmp_path / "unwitnessed"), stale.sign(NOTE, run)).status_code == 201


def test_every_writer_on_a_folder_obeys_the_witnesses_that_it_was_served_with(sqlite_desk, stack, tmp_path):
    desk, run, network = sqlite_desk, sqlite_desk.run(), Network(stack, sqlite_desk, tmp_path)
    desk.upgrade()
    stale = stack.enter_context(fork_of(desk, tmp_path / "stale"))
    node(stack, stale, *network.flags).kill()
    network.policy.unlink()
    assert not stale.home.objections_file.exists()
    admin = ("--key", desk.home.admin_key_file)
    note = ("attest", run, "--kind", "reproduced", "--body", "b", *admin)
    shutil.copy(stale.home.witness_policy_file, desk.home.folder)
    kiledger(*note, *desk.flags), kiledger("seal", *desk.flags)
    assert {each.size for each in network.all} == {desk.size}, "a sound database is written to, and witnessed"

    kiledger("backup", tmp_path / "backup", *stale.flags)
    kiledger("restore", tmp_path / "backup", "--data", tmp_path / "restored", "--log-key", stale.home.log_key_file)
    assert "LOG_UNSAFE" in kiledger(*note, "--data", tmp_path / "restored", code=3).err

    before = stale.dump()
    for command in (note, ("seal",), ("rekey", "--reason", "retired", *admin)):
        stale.home.objections_file.unlink(missing_ok=True)  # each must ask for itself
        assert kiledger(*command, *stale.flags, "--json", code=3).json["error"]["code"] == "LOG_UNSAFE"
    for each in network.all:
        each.interfere, each.statuses = lambda: (503, ""), []
    kiledger("show", run, *stale.flags)
    assert [each.statuses for each in network.all] == [[], [], []], "a read asks nobody"
    assert "w1 has cosigned" in kiledger(*note, *stale.flags, code=3).err, "silence lifts no objection"
    with node(stack, stale) as forgetful:
        assert_unavailable(forgetful, stale.sign(NOTE, run), "LOG_UNSAFE")
    stale.home.witness_policy_file.write_text("witness w1")
    assert "witnesses.policy: line 1" in kiledger(*note, *stale.flags, code=3).err
    assert stale.dump() == before

    shutil.copy(stale.home.objections_file, desk.home.folder)
    kiledger("seal", *desk.flags, code=3)
    for each in network.all:
        each.interfere = lambda: None
    kiledger("seal", *desk.flags)  # as after a recovery: the witnesses cosign again
    assert desk.home.objections_file.read_text() == "{}"


def test_a_reader_who_is_shown_another_history_than_the_witnesses_catches_it(sqlite_desk, stack, tmp_path):
    desk, run, network = sqlite_desk, sqlite_desk.run(), Network(stack, sqlite_desk, tmp_path)
    private = stack.enter_context(fork_of(desk, tmp_path / "private"))
    desk.attest(run), private.attest(run), private.attest(run)
    public = node(stack, desk, *network.flags)
    wait_until(lambda: witnessed_size(public) == desk.size)
    shown = httpx.get(f"{public.url}/v1/witnessed").content
    server, flags = node(stack, private), ("--once", "--json", *network.flags)
    assert "no witnessed checkpoint" in kiledger("monitor", "--url", server.url, *flags).err
    front = stack.enter_context(
        Front(server.url, lambda request: (200, {}, [shown]) if "witnessed" in request.route else None)
    )
    for command in (("mirror", tmp_path / "copy"), ("monitor", "--evidence", tmp_path / "evidence")):
        assert kiledger(*command, "--url", front.url, *flags, code=1).json["error"]["code"] == "FORK"
    shown = httpx.get(f"{server.url}/checkpoint").content
    assert (
        kiledger("mirror", tmp_path / "copy", "--url", front.url, *flags, code=1).json["error"]["code"]
        == "TOO_FEW_WITNESSES"
    )
