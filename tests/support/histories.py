"""A log with some of everything in it."""

from keys.ed25519 import PrivateKey
from ledger.events import predicates as p
from tests.support import manifests as m
from tests.support.desk import granting


def fill(desk):
    """Every event type that can be in a v1 log, every level and every verdict. All of it is fictional."""
    waiting = desk.run(1003, interval=(990, 1010))
    desk.ingest(m.WORKLOAD), desk.ingest(m.IMPLEMENTATION)
    best, disputed = desk.run(1000, interval=(995, 1005), evidence=m.LOGS), desk.run(1500, evidence=m.LOGS)
    old, retracted = desk.run(900), desk.run(800)
    runs = [waiting, best, disputed, old, retracted, desk.run(None, status="timeout"), desk.ingest(m.serving_run())]
    runs.append(
        desk.run(
            None,
            measurements=m.measured(1.25e-7),
            sourceNative={"source": "board", "benchmark": "b", "externalId": "7"},
        )
    )
    north, south, stolen = desk.runner(), desk.runner("south", "s1"), desk.runner("west", "w1")
    desk.rerun(best, north, samples=[999, 1000, 1001.5]), desk.rerun(best, south, 1020), desk.rerun(waiting, north)
    desk.rerun(disputed, north, 3000), desk.rerun(disputed, south, status="runtime_error")
    desk.rerun(old, north, status="incomplete_evidence"), desk.rerun(old, stolen, 900), desk.request(waiting, south)
    desk.revoke(stolen, 0)
    author = PrivateKey.generate()
    receipt, withdrawn = desk.attest(best, body="Même résultat ✓", observed_ns=1001), desk.attest(best, author)
    desk.send(p.AttestationWithdrawn(event=withdrawn.event), best, author), desk.revoke(author, by=author)
    desk.redact(best, desk.attest(best).event)
    desk.send(p.ReportResolved(event=desk.report(best).event, outcome="dismissed"), best)
    desk.send(p.SourceChecked(snapshot_digest=m.fake_digest("file"), outcome="matches"), best)
    desk.retract(retracted), desk.retract(waiting), desk.send(p.RunReinstated(reason="sound"), waiting)
    desk.send(p.RunSuperseded(by=best, reason="newer"), old)
    return runs, best, receipt


def fill_serving(desk):
    """A serving cohort whose first run comes before the manifests that it names. Gives its runs."""
    parts, shared = m.serving_parts("Fable")
    first = desk.ingest(m.serving_run(800, **shared))
    for part in parts:
        desk.ingest(part)
    return [first, desk.ingest(m.serving_run(900, **shared))]


def fill_v2(desk, run):
    """Upgrades, and adds every event type of policy v2 but a new log key. Gives the two admins that it grants."""
    desk.upgrade()
    (
        desk.correct(run, title="A corrected run"),
        desk.correct(m.IMPLEMENTATION.digest, authors=[{"name": "Fictional Lab"}]),
    )
    known, spammer = PrivateKey.generate(), PrivateKey.generate()
    desk.attest(run, known), desk.attest(run, spammer)
    desk.send(p.KeyVouched(name="Fictional Lab", url="https://example.invalid/keys"), known.id)
    desk.send(p.KeyRevoked(reason="abuse"), spammer.id)
    second, third = desk.set_quorum(2)
    desk.approved(*granting("runner", PrivateKey.generate(), operator="east", host="e1"), second)
    return second, third


def fill_v3(desk, run, approver):
    """Upgrades a ledger with a quorum of 2, and adds repeats, a failure, a voiding and an erased artifact."""
    desk.approved(p.LedgerUpgraded(policy="v3"), desk.admin.id, approver)
    runner = PrivateKey.generate()
    desk.approved(*granting("runner", runner, operator="far", host="f1"), approver)
    desk.rerun(run, runner, [700, 900, 1000, 1200, 1300])
    desk.approved(p.RerunVoided(request=desk.fail(run, runner).request, reason="a faulty machine"), run, approver)
    desk.send(p.ArtifactPublished(license="MIT"), code := m.fake_digest("code"))
    desk.send(p.ArtifactErased(reason="its author asked"), code)
    return runner
