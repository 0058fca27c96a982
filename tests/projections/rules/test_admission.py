"""Who may sign what, and what each event may refer to."""

from datetime import timedelta

import pytest

from keys.ed25519 import PrivateKey, key_id
from keys.encoding import to_base64
from ledger.events import predicates as p
from ledger.events.statement import sign_event
from ledger.tlog.receipt import verify_receipt
from projections.queries import histories
from tests.support import manifests as m
from tests.support.desk import ORIGIN, event_id

STAFF = {"admin": {"admin"}, "maintainer": {"admin", "maintainer"}, "ingester": {"admin", "maintainer", "ingester"}}


@pytest.mark.parametrize("role", ["admin", "maintainer", "ingester", "runner", "community"])
def test_each_event_type_takes_exactly_its_roles(desk, role):
    key = PrivateKey.generate() if role == "community" else desk.runner() if role == "runner" else desk.grant(role)
    run, other, fallen, runner = desk.run(), desk.run(), desk.run(), desk.runner("r", "r")
    report = desk.report(run).event
    desk.retract(fallen)
    for needed, act in (
        ("admin", lambda: desk.grant("ingester", by=key)),
        ("ingester", lambda: desk.ingest(m.run(), key)),
        ("ingester", lambda: desk.send(p.SourceChecked(snapshot_digest=run, outcome="matches"), run, key)),
        ("maintainer", lambda: desk.send(p.ReportResolved(event=report, outcome="dismissed"), run, key)),
        ("maintainer", lambda: desk.send(p.ContentRedacted(event=report, reason="r"), run, key)),
        ("maintainer", lambda: desk.request(run, runner, by=key)),
        ("maintainer", lambda: desk.send(p.RunSuperseded(by=other, reason="r"), run, key)),
        ("maintainer", lambda: desk.send(p.RunRetracted(reason="r"), run, key)),
        ("admin", lambda: desk.send(p.RunReinstated(reason="r"), fallen, key)),
        ("admin", lambda: desk.revoke(runner, by=key)),
        ("admin", lambda: desk.revoke(key, 0, by=key)),
    ):
        if role in STAFF[needed]:
            act()
        else:
            with desk.refuses("NOT_ALLOWED"):
                act()


def test_a_key_is_granted_once_and_a_revoked_one_signs_nothing(desk):
    run, ingester, stranger = desk.run(), desk.grant("ingester"), PrivateKey.generate()
    with desk.refuses("ALREADY_GRANTED"):
        desk.grant("admin", key=ingester)
    for key in (ingester, stranger):
        desk.revoke(key, by=key)
        with desk.refuses("KEY_REVOKED"):
            desk.attest(run, key)
    with desk.refuses("ALREADY_REVOKED"):
        desk.grant("ingester", key=stranger)


def test_a_grant_names_a_real_key_as_its_subject(desk):
    identity, key = b"\x01" + bytes(31), PrivateKey.generate()
    with desk.refuses("INVALID_KEY"):
        desk.send(p.KeyGranted(key=to_base64(identity), role="admin", name="n"), key_id(identity))
    with desk.refuses("WRONG_SUBJECT"):
        desk.send(p.KeyGranted(key=to_base64(key.public), role="admin", name="n"), m.fake_digest("other"))


def test_the_last_admin_cannot_be_revoked(desk):
    with desk.refuses("LAST_ADMIN"):
        desk.revoke(desk.admin)
    second = desk.grant("admin")
    revoke = p.KeyRevoked(reason="retired")
    first, last = desk.append(desk.sign(revoke, desk.admin.id, second), desk.sign(revoke, second.id, second))
    assert (first.new, last.code) == (True, "LAST_ADMIN")


def test_the_ledger_is_created_once_and_takes_no_unknown_policy(desk):
    with desk.refuses("GENESIS_ONLY"):
        desk.send(p.LedgerCreated(log_key=str(desk.log_key), policy="v1"), desk.admin.id)
    with desk.refuses("UNSUPPORTED_POLICY"):
        desk.send(p.LedgerUpgraded(policy="v4"), desk.admin.id)


def test_a_manifest_is_ingested_once_after_its_protocol_and_environment(desk):
    with desk.refuses("ALREADY_INGESTED"):
        desk.ingest(m.PROTOCOL)
    for spec in ({"protocolDigest": m.fake_digest("x")}, {"environmentDigest": m.PROTOCOL.digest}):
        with desk.refuses("MISSING_DEPENDENCY"):
            desk.run(**spec)
    with desk.refuses("DIGEST_MISMATCH"):
        desk.send(p.ManifestIngested(manifest=m.WORKLOAD.document), m.fake_digest("x"))


def test_issued_at_may_be_old_but_not_over_ten_minutes_ahead(desk):
    run, note = desk.run(), p.AttestationFiled(kind="reproduced", body="b")
    signed = (
        sign_event(note, subject=run, origin=ORIGIN, key=desk.admin, issued_at=desk.now() + timedelta(minutes=ahead))
        for ahead in (-(10**6), 9.9, 10.5)
    )
    old, near, far = desk.append(*signed)
    assert (old.new, near.new, far.code) == (True, True, "ISSUED_IN_FUTURE")


def test_recorded_time_never_decreases(desk):
    run = desk.run()
    desk.skew = timedelta(hours=-1)
    desk.attest(run)
    first, second = desk.history(run)
    assert second.recorded_at == first.recorded_at


def test_a_repeat_gets_its_index_again_whatever_happened_since(desk):
    run, key = desk.run(), PrivateKey.generate()
    note = desk.sign(p.AttestationFiled(kind="reproduced", body="b"), run, key)
    first, twin = desk.append(note, note)
    desk.redact(run, event_id(note)), desk.revoke(key)
    before = desk.dump()
    (again,) = desk.append(note)
    assert [(each.new, each.receipt.index) for each in (twin, again)] == [(False, first.receipt.index)] * 2
    assert verify_receipt(again.receipt, desk.log_key)[1].size == desk.size
    assert desk.dump() == before


def test_a_batch_sees_its_own_earlier_events_and_a_refusal_leaves_no_gap(desk):
    run, key, size = m.run(), PrivateKey.generate(), desk.size
    note = desk.sign(p.AttestationFiled(kind="reproduced", body="b"), run.digest, key)
    early, *rest = desk.append(
        note,
        desk.sign(p.ManifestIngested(manifest=run.document), run.digest),
        note,
        desk.sign(p.AttestationWithdrawn(event=event_id(note)), run.digest, key),
        desk.sign(p.ContentRedacted(event=event_id(note), reason="r"), run.digest),
        desk.sign(p.ManifestIngested(manifest=m.WORKLOAD.document), m.WORKLOAD.digest),
    )
    assert early.code == "UNKNOWN_RUN"
    assert [verify_receipt(each.receipt, desk.log_key)[0].index for each in rest] == list(range(size, size + 5))
    assert desk.entries()[size + 1].payload is None
    assert (desk.view(run.digest).counts.attestations, desk.view(run.digest).cohort.comparison_key is None) == (
        0,
        False,
    )


def test_only_its_author_withdraws_an_attestation_and_only_once(desk):
    run, other, author = desk.run(), desk.run(), PrivateKey.generate()
    note, report = desk.attest(run, author).event, desk.report(run, author).event
    for code, event, subject, key in (
        ("NOT_AUTHOR", note, run, desk.admin),
        ("WRONG_EVENT", note, other, author),
        ("WRONG_EVENT", report, run, author),
        ("UNKNOWN_EVENT", run, run, author),
    ):
        with desk.refuses(code):
            desk.send(p.AttestationWithdrawn(event=event), subject, key)
    desk.send(p.AttestationWithdrawn(event=note), run, author)
    with desk.refuses("ALREADY_WITHDRAWN"):
        desk.send(p.AttestationWithdrawn(event=note), run, author)
    (shown,) = desk.read(histories.attestation_page, run, 10, None).items
    assert (shown.withdrawn, shown.body, desk.view(run).counts.attestations) == (True, "Same here.", 0)


def test_reports_close_once_and_only_notes_and_reports_are_redacted(desk):
    run = desk.run()
    report, note = desk.report(run).event, desk.attest(run).event
    desk.redact(run, report)
    desk.send(p.ReportResolved(event=report, outcome="resolved"), run)
    for code, predicate in (
        ("ALREADY_RESOLVED", p.ReportResolved(event=report, outcome="dismissed")),
        ("WRONG_EVENT", p.ReportResolved(event=note, outcome="dismissed")),
        ("ALREADY_REDACTED", p.ContentRedacted(event=report, reason="r")),
        ("WRONG_EVENT", p.ContentRedacted(event=desk.history(run)[0].event, reason="r")),
    ):
        with desk.refuses(code):
            desk.send(predicate, run)
    assert desk.read(histories.report_page, 10, None, state="open").items == []
    (closed,) = desk.read(histories.report_page, 10, None, state="resolved", run=run).items
    assert (closed.redacted, closed.detail) == (True, None)


def test_standing_changes_need_something_to_change(desk):
    run, retracted, newer = desk.run(), desk.run(), desk.run()
    desk.retract(retracted)
    desk.send(p.RunSuperseded(by=newer, reason="r"), retracted)
    for code, predicate, subject in (
        ("ALREADY_RETRACTED", p.RunRetracted(reason="r"), retracted),
        ("ALREADY_SUPERSEDED", p.RunSuperseded(by=run, reason="r"), retracted),
        ("RUN_NOT_STANDING", p.RunSuperseded(by=retracted, reason="r"), run),
        ("INVALID_FIELD", p.RunSuperseded(by=run, reason="r"), run),
        ("UNKNOWN_RUN", p.RunSuperseded(by=m.PROTOCOL.digest, reason="r"), run),
        ("ALREADY_STANDING", p.RunReinstated(reason="r"), run),
    ):
        with desk.refuses(code):
            desk.send(predicate, subject)
    desk.send(p.RunReinstated(reason="r"), retracted)
    assert desk.view(retracted).ineligible == []
