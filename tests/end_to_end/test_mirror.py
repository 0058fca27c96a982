"""Mirrors and auditors, against real servers: honest, racing, forked and killed."""

import itertools
import shutil
import threading

import httpx
import msgspec
import pytest

from kiledger import LedgerClient, Mirror
from ledger.events import predicates as p
from projections.node import sealing
from projections.views import Page, SealView
from testbed.ledgers import notes
from tests.support.commands import kiledger
from tests.support.databases import new_database
from tests.support.desk import ORIGIN, fork_of
from tests.support.dying import dies_at
from tests.support.forgery import Forgery
from tests.support.front import Front
from tests.support.histories import fill
from tests.support.nodes import metric, node, wait_until
from tests.support.seals import Signer, false_certificate, saved
from tests.support.servers import Server


def mirror(folder, url, *flags, code=0):
    return kiledger("mirror", folder, "--url", url, "--once", "--json", *flags, code=code).json


def export_of(folder):
    return kiledger("export", "--data", folder, "-o", "-").out.encode()


def test_a_mirror_is_an_ordinary_data_folder_that_takes_only_what_is_new(desk, stack, tmp_path):
    copy, asked = tmp_path / "copy", []
    server = node(stack, desk, "--seal-every", "0")
    front = stack.enter_context(Front(server.url, lambda request: asked.append(request.path)))
    run = desk.run()
    secret = desk.attest(run, body="A secret address.")
    assert mirror(copy, front.url)["appended"] == (held := desk.size)
    _, best, _ = fill(desk)
    desk.redact(run, secret.event)
    asked.clear()
    wait_until(lambda: httpx.get(f"{server.url}/v1/seals").json()["items"][0]["size"] >= desk.size - 1)
    second = mirror(copy, front.url)
    assert (second["size"], second["appended"]) == (desk.size, desk.size - held)
    assert [path for path in asked if "export" in path or ("events" in path and f"cursor={held}&" not in path)] == []
    assert export_of(copy) == desk.export()
    assert not any(b"A secret address." in file.read_bytes() or file.suffix == ".key" for file in copy.iterdir())
    checked = kiledger("rebuild", "--check", "--data", copy, "--json").json
    assert checked["resultsRoot"] == second["resultsRoot"] == mirror(copy, front.url)["resultsRoot"]
    assert kiledger("show", best, "--data", copy, "--json").json == kiledger("show", best, *desk.flags, "--json").json
    with Server(copy, None, "--read-only") as replica, LedgerClient(replica.url) as client:
        assert client.certificate(best).level == "replicated"
        assert httpx.get(f"{replica.url}/runs/{best[7:]}").status_code == 200


@pytest.mark.postgresql
def test_a_copy_in_postgresql(sqlite_desk, stack, tmp_path, request):
    url, server = stack.enter_context(new_database(request, "postgresql")), node(stack, sqlite_desk)
    mirror(tmp_path / "copy", server.url, "--database-url", url)
    fill(sqlite_desk)
    root = mirror(tmp_path / "copy", server.url, "--database-url", url)["resultsRoot"]
    assert kiledger("rebuild", "--check", "--database-url", url, "--json").json["resultsRoot"] == root


def test_the_results_root_is_worked_out_only_after_a_change(sqlite_desk, stack, tmp_path):
    desk, copy, run = sqlite_desk, tmp_path / "copy", sqlite_desk.run()
    url = node(stack, desk).url
    before, written = mirror(copy, url)["resultsRoot"], (copy / "results-root").stat().st_ino
    desk.attest(run)
    assert (mirror(copy, url)["resultsRoot"], (copy / "results-root").stat().st_ino) == (before, written)
    desk.retract(run)
    assert mirror(copy, url)["resultsRoot"] != before


def test_a_fork_a_rollback_and_a_forbidden_event_leave_the_copy_as_it_was(sqlite_desk, stack, tmp_path, monkeypatch):
    desk, copy, run = sqlite_desk, tmp_path / "copy", sqlite_desk.run()
    other = stack.enter_context(fork_of(desk, tmp_path / "other"))
    desk.attest(run), desk.attest(run)
    honest, forked = node(stack, desk), node(stack, other)
    mirror(copy, honest.url)
    held = export_of(copy)
    for code, added in (("ROLLBACK", 1), ("FORK", 1), ("FORK", 3)):
        monkeypatch.setenv("KILEDGER_STATE", str(tmp_path / f"state-{other.size}"))  # the copy alone must catch it
        other.append(*notes([run], added, origin=ORIGIN))
        shutil.rmtree(copy / "evidence", ignore_errors=True)
        assert mirror(copy, forked.url, code=1)["error"]["code"] == code
        signed = {each.read(lambda reader: reader.head.checkpoint) for each in (desk, other)}
        assert {file.read_text() for file in (copy / "evidence").iterdir()} == signed
    for code in ("NOT_ALLOWED", "ERASED_WITHOUT_REDACTION"):
        monkeypatch.setenv("KILEDGER_STATE", str(tmp_path / code))
        forgery = Forgery(desk)
        forgery.append(p.AttestationFiled(kind="reproduced", body="b"), run)
        if code == "NOT_ALLOWED":
            forgery.append(p.RunRetracted(reason="r"), run, Signer().key)
        else:
            forgery.events[-1][1] = None
        with Front(honest.url, forgery.answer) as front:
            assert mirror(copy, front.url, code=1)["error"]["code"] == code
    assert export_of(copy) == held
    assert mirror(desk.home.folder, honest.url, code=1)["error"]["code"] == "NOT_A_MIRROR"


def test_auditors_meet_on_one_seal_and_a_reader_gets_a_certificate_under_it(sqlite_desk, stack, tmp_path):
    desk, one, other, stranger = sqlite_desk, Signer("one"), Signer("other"), Signer("stranger")
    run, flags = desk.run(), ("--auditor", str(one.verifier), "--auditor", str(other.verifier))
    first = sealing.seal(desk.node).size
    server = node(stack, desk, *flags)
    assert kiledger("key", "show", desk.key_file(one.key), "--name", "one", "--json").json["verifierKey"] == flags[1]

    def audit(auditor, code=0):
        return mirror(
            tmp_path / auditor.name, server.url, "--sign", desk.key_file(auditor.key), "--name", auditor.name, code=code
        )

    def fetch(*more, code=0):
        return kiledger(
            "certificate", run, "-o", tmp_path / "c.json", "--url", server.url, "--json", *more, code=code
        ).json

    assert audit(one)["signed"] == [first]
    assert fetch(*flags, code=1)["error"]["code"] == "TOO_FEW_AUDITORS"
    desk.retract(run)
    second = kiledger("seal", *desk.flags, "--json").json["size"]
    assert (audit(other)["signed"], audit(other)["signed"]) == ([second, first], [])
    assert (fetch()["size"], fetch(*flags, "--quorum", "1")["retracted"], fetch(*flags)["size"]) == (
        second,
        True,
        first,
    )
    verified = kiledger("verify", tmp_path / "c.json", "--log-key", desk.log_key, *flags, "--json").json
    assert (verified["retracted"], verified["rank"], len(verified["auditors"])) == (False, 1, 2)
    assert (
        metric(server, "kiledger_audited_seal_size") == second
        and metric(server, "kiledger_audited_seal_age_seconds") < 60
    )
    before, seals = desk.dump(), httpx.get(f"{server.url}/v1/seals").json()["items"]
    assert audit(stranger, code=1)["error"]["code"] == "NOT_AN_AUDITOR"
    true = one.line(seals[0]["seal"])
    for size, line, status in (
        (first, true, 403),
        (second, true + stranger.line(seals[0]["seal"]), 403),
        (second, "\n\n", 403),
        (99, true, 404),
    ):
        assert httpx.post(f"{server.url}/v1/seals/{size}/signatures", json={"signature": line}).status_code == status
    assert desk.dump() == before


def test_a_false_seal_is_kept_as_evidence_and_never_signed_and_one_beyond_the_copy_waits(sqlite_desk, stack, tmp_path):
    desk, auditor, run, posted = sqlite_desk, Signer(), sqlite_desk.run(), []
    stopped = stack.enter_context(fork_of(desk, tmp_path / "stopped"))
    desk.attest(run)
    false = false_certificate(desk, [run], run, lambda lines: lines[run].update(level="verified")).seal

    def answer(request):
        posted.extend([request.path] * (request.command == "POST"))
        return (
            (200, {}, [msgspec.json.encode(Page([SealView(1, false, [])]))]) if request.route == "/v1/seals" else None
        )

    flags = ("--sign", desk.key_file(auditor.key), "--name", auditor.name)
    with Front(node(stack, stopped).url, answer) as front:
        assert mirror(tmp_path / "copy", front.url, *flags)["seals"] == []
        front.upstream = node(stack, desk).url
        assert mirror(tmp_path / "copy", front.url, *flags, code=1)["error"]["code"] == "FALSE_SEAL"
    assert ([file.read_text() for file in (tmp_path / "copy" / "evidence").iterdir()], posted) == ([false], [])
    assert kiledger("rebuild", "--check", "--data", tmp_path / "copy", "--json").json["size"] == stopped.size
    export, (kept,) = saved(tmp_path, desk.export(), "log.jsonl"), (tmp_path / "copy" / "evidence").iterdir()
    assert "FALSE_SEAL" in kiledger("audit", export, "--log-key", desk.log_key, "--against", kept, code=1).err


def test_an_honest_log_is_never_accused_while_appends_redactions_and_seals_race(desk, stack, tmp_path):
    auditor, run, done = Signer(), desk.run(), threading.Event()
    server = node(stack, desk, "--seal-every", "0", "--auditor", str(auditor.verifier))
    pending = [desk.attest(run).event]

    def erase_behind_the_checkpoint(request):
        """Each page of events then lacks a payload whose redaction lies beyond it."""
        if request.route == "/v1/events" and pending:
            desk.redact(run, pending.pop())

    def write():
        while not done.wait(0.02):
            desk.redact(run, desk.attest(run).event), desk.retract(desk.run())

    front = stack.enter_context(Front(server.url, erase_behind_the_checkpoint))
    copy = Mirror(tmp_path / "copy", stack.enter_context(LedgerClient(front.url)), sign=auditor.key, name=auditor.name)
    writer, signed = threading.Thread(target=write), set()
    writer.start()
    try:
        while len(signed) < 4:
            pending.append(desk.attest(run).event)
            signed.update(copy.update().signed)
    finally:
        done.set()
        writer.join()
    copy.update()
    assert export_of(tmp_path / "copy") == desk.export()


@pytest.mark.parametrize("first_pass", [True, False])
def test_a_kill_at_any_step_leaves_the_old_copy_or_the_new(sqlite_desk, stack, tmp_path, first_pass):
    desk, copy, run = sqlite_desk, tmp_path / "copy", sqlite_desk.run()
    secret, url = desk.attest(run, body="A secret address."), node(stack, desk).url
    sizes = {0 if first_pass else mirror(copy, url)["size"]}
    desk.redact(run, secret.event), desk.retract(run), sealing.seal(desk.node)
    copy.mkdir(exist_ok=True)
    for step in itertools.count():
        trial = shutil.copytree(copy, tmp_path / f"trial-{step}")
        if not dies_at(step, "SIGKILL", "mirror", trial, "--url", url, "--once"):
            break
        after = mirror(trial, url)
        sizes.add(after["size"] - after["appended"])
        assert export_of(trial) == desk.export()
        assert not any(b"A secret address." in file.read_bytes() for file in trial.iterdir())
    assert step > 3 and len(sizes) == 2 and desk.size in sizes


def test_monitor_follows_through_a_mirror_and_says_the_same(sqlite_desk, stack, tmp_path, monkeypatch):
    desk, asked = sqlite_desk, []
    front = stack.enter_context(Front(node(stack, desk).url, lambda request: asked.append(request.path)))

    def notices(state, *flags):
        monkeypatch.setenv("KILEDGER_STATE", str(tmp_path / state))
        return kiledger("monitor", "--once", "--json", "--url", front.url, *flags).out

    for grow in (lambda: fill(desk), lambda: desk.rerun(desk.run(), desk.runner("z", "z"))):
        held = desk.size
        grow()
        plain = notices("plain")
        asked.clear()
        assert notices("through", "--mirror", tmp_path / "copy") == plain != ""
    assert [path for path in asked if "export" in path or ("events" in path and f"cursor={held}&" not in path)] == []
    assert notices("through", "--mirror", tmp_path / "copy") == ""
