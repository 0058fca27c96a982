"""The state that the tables give at a past size is the state that a replay had there."""

import pytest

from keys.ed25519 import PrivateKey
from ledger.events import predicates as p
from projections.node.node import Node
from projections.state import Lookup
from projections.store import tables
from projections.store.projector import stored_state
from projections.verify.replay import LogReplay, check_entry
from testbed.ledgers import Workshop
from tests.support import manifests as m
from tests.support.desk import ORIGIN, granting
from tests.support.histories import fill, fill_v2

LOOKUPS = "events keys holders manifests runs latest cohorts awaiting reruns answered results marks"
LOOKUPS += " approvals corrections vouches artifacts"


def change_things_twice(desk):
    """So that the latest row at some size is neither the first nor the last."""
    run, author, runner = desk.run(workloadDigest=m.workload(2).digest), PrivateKey.generate(), desk.runner("east", "e")
    desk.run(None, measurements=m.measured(1), workloadDigest=m.workload(2).digest), desk.ingest(m.workload(2))
    note, report = desk.attest(run, author).event, desk.report(run).event
    desk.send(p.AttestationWithdrawn(event=note), run, author), desk.redact(run, note)
    desk.redact(run, report), desk.send(p.ReportResolved(event=report, outcome="resolved"), run)
    first, second = desk.request(run, runner), desk.request(run, runner)
    desk.send(desk.result(run, second), run, runner)
    since = desk.send(desk.result(run, first), run, runner).index
    desk.revoke(runner), desk.revoke(runner, since), desk.revoke(runner, 0)
    desk.revoke(desk.grant("maintainer"))
    second, third = fill_v2(desk, run)
    desk.correct(run, title="Corrected again")
    for name in ("First", "Second"):
        desk.send(p.KeyVouched(name=name), author.id)
    desk.approved(p.KeyRevoked(reason="compromised"), third.id, second)
    desk.approved(p.LedgerUpgraded(policy="v3"), desk.admin.id, second)
    runner = PrivateKey.generate()
    desk.approved(*granting("runner", runner, operator="west", host="w"), second)
    desk.rerun(run, runner, [1000] * 5)
    desk.approved(p.RerunVoided(request=desk.fail(run, runner).request, reason="r"), run, second)
    for artifact in (run, m.fake_digest("code")):
        desk.send(p.ArtifactPublished(license="MIT"), artifact), desk.send(p.ArtifactErased(reason="r"), artifact)


def test_every_look_up_at_every_size_equals_the_replay(desk):
    fill(desk), change_things_twice(desk)
    log = [check_entry(entry, ORIGIN, index) for index, entry in enumerate(desk.entries())]
    whole, replay = LogReplay(desk.log_key), LogReplay(desk.log_key)
    for checked in log:
        whole.apply(checked)
    # Whatever the log ever holds is asked for at every size, so that nothing of the future can leak.
    asked = {name: list(lookup) for name, lookup in vars(whole.state).items() if isinstance(lookup, Lookup)}
    asked["events"] = [checked.event.id for checked in log]
    assert asked.keys() >= set(LOOKUPS.split()) and all(len(keys) > 1 for keys in asked.values())

    with desk.node.database.read() as session:
        for size in range(len(log) + 1):
            stored = stored_state(session, str(desk.log_key), size)
            assert stored.policy == replay.state.policy
            for name, keys in asked.items():
                found, expected = getattr(stored, name), getattr(replay.state, name)
                found.prefetch(keys[1:])  # the first is loaded by itself, on demand
                assert {key: found[key] for key in keys} == {key: expected[key] for key in keys}, (name, size)
            if size < len(log):
                replay.apply(log[size])


@pytest.mark.parametrize(
    ("index", "condition"), [("history_evidence", tables.IS_EVIDENCE), ("history_results", tables.MAY_CHANGE_RESULT)]
)
def test_the_conditions_made_from_the_traits_are_those_of_the_migrated_indexes(tmp_path, index, condition):
    """If this fails for a new type of event, its migration must create the index again."""
    with Node(Workshop(tmp_path, None).home) as node, node.reading() as reader:
        query = "SELECT sql FROM sqlite_master WHERE name = ?"
        (created,) = reader.session.connection.execute(query, [index]).fetchone()
    assert created.partition(" WHERE ")[2] == condition.text.removeprefix("history.")
