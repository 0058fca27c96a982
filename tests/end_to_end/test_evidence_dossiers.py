"""Evidence dossiers, of the present and of the past, from an honest server and from a dishonest one."""

import json

import pytest

from kiledger import LedgerClient, Tampering
from ledger.events.predicates import COMMUNITY_TYPES
from projections.queries.dossiers import dossier_chunks
from testbed.ledgers import notes
from tests.support.commands import kiledger
from tests.support.desk import ORIGIN
from tests.support.forgery import Forgery
from tests.support.front import Front
from tests.support.histories import fill
from tests.support.seals import saved


def fetch(served, run, **query):
    return served.http.get(f"/v1/runs/{run}/dossier", params={"scope": "evidence", **query})


def check(served, tmp_path, dossier, code=0):
    """What `verify` says, and what an audit against the dossier does."""
    file, export = saved(tmp_path, dossier), saved(tmp_path, served.export(), "log.jsonl")
    verified = kiledger("verify", file, "--log-key", served.log_key, "--json").json
    return verified, kiledger("audit", export, "--against", file, "--log-key", served.log_key, "--json", code=code).json


def test_it_is_the_whole_dossier_without_the_community_at_every_size(served, tmp_path):
    runs, best, _ = fill(served)
    with LedgerClient(served.url) as client:
        for run in runs:
            kinds = [json.loads(entry.leaf)["type"] for entry in served.entries()]
            evidence = [index for index in client.dossier(run).cover.indexes if kinds[index] not in COMMUNITY_TYPES]
            for at in [item.index + 1 for item in served.history(run)] + [served.size]:
                replayed, view = client.dossier(run, at=at), served.view(run, at)
                assert replayed.cover.indexes == [index for index in evidence if index < at]
                assert (replayed.latest.level, replayed.latest.retracted) == (
                    view.evidence.level,
                    view.standing.retracted,
                )
    past = served.history(best)[2].index + 1
    verified, audited = check(served, tmp_path, fetch(served, best, at=past).content)
    assert (verified["level"], verified["at"], verified["size"], audited["ok"]) == ("verified", past, served.size, True)
    assert "PAST" in kiledger("verify", tmp_path / "proof.json", "--log-key", served.log_key).out
    assert [fetch(served, best, at=at).status_code for at in (2, served.size + 1)] == [404, 422]


def test_the_command_takes_a_size_and_expiry_goes_by_the_past(served, tmp_path):
    run, file = served.run(), tmp_path / "past.json"
    served.request(run, served.runner("late", "late"))
    at = served.size
    served.retract(run)
    kiledger("dossier", run, "--evidence", "--at", at, "-o", file, "--url", served.url)
    verified = kiledger("verify", file, "--log-key", served.log_key, "--json").json
    assert (verified["standing"]["retracted"], verified["reruns"][0]["state"]) == (False, "open")
    assert verified["asOf"] == served.history(run)[1].recorded_at


def test_a_past_dossier_cannot_pass_as_the_present_or_as_v1(served, tmp_path):
    run = served.run()
    at, before = served.size, fetch(served, run).content
    whole = served.http.get(f"/v1/runs/{run}/dossier").content
    served.retract(run)
    past = fetch(served, run, at=at).content
    for dossier, code in ((past, "BAD_COVER"), (before, "ROLLBACK"), (whole, "ROLLBACK")):
        lying = Front(
            served.url, lambda request, body=dossier: (200, {}, [body]) if "dossier" in request.route else None
        )
        with lying, LedgerClient(lying.url) as client, pytest.raises(Tampering, match=code):
            client.checkpoint()
            client.dossier(run, evidence=dossier != whole)
    for relabelled in (
        past.replace(b"dossier/v2", b"dossier/v1"),
        past.replace(b"dossier/v2", b"dossier/v1").replace(b"cover.v2", b"cover"),
        whole.replace(b"dossier/v1", b"dossier/v2"),
    ):
        refused = kiledger("verify", saved(tmp_path, relabelled), "--log-key", served.log_key, "--json", code=1)
        assert refused.json["error"]["code"] == "BAD_COVER"


def test_an_omitted_failed_rerun_or_a_false_time_is_caught_by_an_audit(served, tmp_path):
    run, runner = served.run(), served.runner("honest", "honest")
    served.rerun(run, runner)
    failed = served.rerun(run, runner, status="runtime_error").result_index
    with LedgerClient(served.url) as client:
        cover = client.dossier(run, evidence=True).cover
    scoped = {"at": cover.at, "as_of": cover.as_of, "scope": "evidence"}
    assert check(served, tmp_path, Forgery(served).dossier(run, cover.indexes, **scoped))[0]["contested"]
    verified, audited = check(served, tmp_path, Forgery(served).dossier(run, cover.indexes[:-1], **scoped), 1)
    assert (verified["level"], audited["error"]["code"]) == ("verified", "INCOMPLETE_DOSSIER")
    assert f"event {failed}" in audited["error"]["where"]
    late = Forgery(served).dossier(run, cover.indexes, **scoped | {"as_of": "2999-01-01T00:00:00.000Z"})
    assert check(served, tmp_path, late, 1)[1]["error"]["code"] == "BAD_COVER"


def test_notes_change_neither_its_events_nor_the_rows_that_it_reads(desk):
    run = desk.run()
    desk.rerun(run, desk.runner())

    def made():
        with desk.node.signing() as (reader, permit):
            connection, steps = reader.session.connection, []
            counted = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables"
            if not desk.node.database.postgres:
                connection.set_progress_handler(lambda: steps.append(1), 10)
            before = connection.execute(counted).fetchone()[0] if desk.node.database.postgres else 0
            events = json.loads(b"".join(dossier_chunks(reader, run, permit, evidence_only=True)))["events"]
            work = connection.execute(counted).fetchone()[0] - before if desk.node.database.postgres else len(steps)
        return [event["leaf"] for event in events], work

    quiet, quiet_work = made()
    desk.append(*notes([run], 1000, origin=ORIGIN))
    busy, busy_work = made()
    assert busy == quiet and 0 < busy_work < quiet_work + 100
