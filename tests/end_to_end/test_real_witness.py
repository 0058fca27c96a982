"""A node and its readers with litewitness, a witness that others wrote. CONTRIBUTING.md says how to get it."""

import re
import shutil
import subprocess

import httpx
import pytest

from testbed.serving import free_port
from tests.support.commands import kiledger
from tests.support.desk import ORIGIN, fork_of
from tests.support.nodes import NOTE, assert_unavailable, node, post, wait_until
from tests.support.seals import Signer

MISSING = [
    name for name in ("litewitness", "witnessctl", "ssh-agent", "ssh-add", "ssh-keygen") if not shutil.which(name)
]
pytestmark = [pytest.mark.extended, pytest.mark.skipif(bool(MISSING), reason=f"needs {', '.join(MISSING)}")]


class Litewitness:
    """It listens on loopback, and signs through an ssh-agent of its own."""

    def __init__(self, stack, folder):
        folder.mkdir()
        self._stack, self._folder, address = stack, folder, f"127.0.0.1:{free_port()}"
        self._run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key")
        fingerprint = self._run("ssh-keygen", "-l", "-f", "key").split()[1]
        self._start("ssh-agent", "-D", "-a", "agent")
        wait_until((folder / "agent").exists)
        self._run("env", "SSH_AUTH_SOCK=agent", "ssh-add", "key")
        self._run("witnessctl", "add-log", "-db", "witness.db", "-origin", ORIGIN)
        flags = ("-db", "witness.db", "-name", "lite.example", "-ssh-agent", "agent", "-key", fingerprint)
        log = self._start("litewitness", *flags, "-listen", address)
        wait_until(lambda: "listening" in log.read_text())
        key = re.search(r"lite\.example\+[0-9a-f]{8}\+[A-Za-z0-9+/=]+", log.read_text())[0]
        self.policy = folder / "policy"
        self.policy.write_text(f"witness lite {key} http://{address}\nquorum lite\n")

    def trust(self, log_key):
        self._run("witnessctl", "add-key", "-db", "witness.db", "-origin", ORIGIN, "-key", str(log_key))

    def _run(self, *command):
        return subprocess.run(command, cwd=self._folder, check=True, capture_output=True, text=True, timeout=30).stdout

    def _start(self, *command):
        with (log := self._folder / f"{command[0]}.log").open("w") as output:
            process = subprocess.Popen(command, cwd=self._folder, stdout=output, stderr=output)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return log


def test_litewitness_cosigns_a_growing_log_and_stops_a_stale_one(sqlite_desk, stack, tmp_path):
    desk, run, auditor = sqlite_desk, sqlite_desk.run(), Signer()
    desk.upgrade()
    shorter, forked = (stack.enter_context(fork_of(desk, tmp_path / name)) for name in ("shorter", "forked"))
    witness = Litewitness(stack, tmp_path / "witness")
    witness.trust(desk.log_key)
    flags = ("--witnesses", str(witness.policy))
    server = node(stack, desk, *flags, "--auditor", str(auditor.verifier), "--seal-every", "0")

    def await_cosignature():
        wait_until(lambda: httpx.get(f"{server.url}/v1/witnessed").text.split("\n")[1:2] == [str(desk.size)])

    for _ in range(2):
        event = post(server, desk.sign(NOTE, run)).json()["event"]
        await_cosignature()
    kiledger("receipt", event, "--witnessed", "-o", tmp_path / "receipt.json", "--url", server.url)
    found = kiledger(
        "verify", tmp_path / "receipt.json", "--log-key", desk.log_key, *flags, "--max-age", "5m", "--json"
    )
    assert found.json["witnessed"]["witnesses"] == ["lite"]
    signing = ("--sign", desk.key_file(auditor.key), "--name", auditor.name)
    assert kiledger("mirror", tmp_path / "copy", "--once", "--url", server.url, *flags, *signing, "--json").json[
        "signed"
    ]

    assert "lite has cosigned" in assert_unavailable(
        node(stack, shorter, *flags), shorter.sign(NOTE, run), "LOG_UNSAFE"
    )
    for _ in range(2):
        forked.attest(run)
    shutil.copy(desk.home.witness_policy_file, forked.home.folder)
    for _ in ("at the same size", "and longer"):
        forked.home.objections_file.unlink(missing_ok=True)
        before, note = (
            forked.dump(),
            ("attest", run, "--kind", "reproduced", "--body", "b", "--key", desk.home.admin_key_file),
        )
        assert "lite holds another history" in kiledger(*note, *forked.flags, code=3).err
        assert forked.dump() == before
        forked.node.guard.consult_witnesses = None
        forked.attest(run)

    desk.rekey()
    witness.trust(desk.log_key)
    await_cosignature()
