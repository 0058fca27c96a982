"""Each offline check against the smallest lie that it exists to catch, signed with the real log key."""

import json
from datetime import timedelta

import msgspec
import pytest
from msgspec.structs import replace

from keys.dsse import Envelope
from keys.ed25519 import PrivateKey
from keys.note import VerifierKey, sign_note
from ledger.canonical import canonical_json
from ledger.errors import LedgerError
from ledger.events import predicates as p
from ledger.files.source import InputFile
from ledger.times import format_time
from ledger.tlog import merkle
from ledger.tlog.checkpoint import sign_checkpoint
from ledger.tlog.export import read_header
from ledger.tlog.receipt import Receipt, format_proofs
from projections.rules.ranking import replayed_results, result_lines, results_root
from projections.state import EventRef
from projections.verify import spilling
from projections.verify.against import read_earlier, stated_log_keys
from projections.verify.audit import audit, check_entries
from projections.verify.certificate import CERTIFICATE_FORMAT, Certificate, verify_certificate
from projections.verify.dossier import verify_dossier
from projections.verify.dossier_format import COVER_TYPE, COVER_V2_TYPE, parse_dossier
from projections.verify.files import read_proof
from projections.verify.replay import PackedEventIndex, Replay
from projections.verify.seal import Seal, open_seal, signed_by
from projections.verify.summary import summarise
from tests.support import manifests as m
from tests.support.desk import ORIGIN
from tests.support.forgery import Forgery
from tests.support.memory_desk import MemoryDesk
from tests.support.seals import Signer

# Events 0 to 2 create the log and ingest a protocol and an environment.
RUN, NOTE, SIZE = 3, 4, 5


@pytest.fixture
def log():
    made = MemoryDesk()
    made.best = made.run()
    made.note = made.attest(made.best)
    return made


def as_file(content):
    content = content.encode() if isinstance(content, str) else content
    return InputFile("kept", content=content if isinstance(content, bytes) else msgspec.json.encode(content))


def audited(log, *kept, forgery=None):
    export = (forgery or Forgery(log)).export()
    against = [read_earlier(as_file(each), log.log_key, lambda: stated_log_keys(as_file(export))) for each in kept]
    lines = iter(export.splitlines())
    return audit(lines, read_header(lines, log.log_key), log.log_key, against=against)


def fault_of(check, *arguments, **options):
    with pytest.raises(LedgerError) as caught:
        check(*arguments, **options)
    return f"{caught.value.code} at {caught.value.where}"


def hashes(log):
    return [merkle.leaf_hash(entry.leaf) for entry in log.entries()]


def checkpoint(log, size=None, root=None, key=None):
    size = log.size if size is None else size
    root = root or merkle.root_of(hashes(log)[:size])
    return sign_checkpoint(size, root, origin=ORIGIN, key=key or log.node.signing_key)


def receipt(log, index):
    (proof,) = format_proofs(
        range(index, index + 1), log.size, merkle.MemoryTree(hashes(log)).read, checkpoint(log).text
    )
    leaf = log.entries()[index].leaf
    return Receipt(json.loads(leaf)["event"], index, leaf, proof)


def seal(log, **changes):
    results = replayed_results(log.state)
    true = Seal(ORIGIN, log.size, checkpoint(log).root, format_time(log.now()), len(results), results_root(results))
    return sign_note(replace(true, **changes).text, name=ORIGIN, key=log.node.signing_key)


def certificate(log, line=None):
    line = line or next(result_lines(replayed_results(log.state)))
    return Certificate(CERTIFICATE_FORMAT, seal(log, results_root=merkle.leaf_hash(line)), 0, line, [])


def dossier(log, indexes=None, forgery=None, **cover):
    """`cover` changes members of the cover, which the log key then signs again."""
    scoped = {"at": log.size, "as_of": format_time(log.now()), "scope": "all"} if cover.pop("v2", False) else {}
    indexes = range(log.size) if indexes is None else indexes
    made = parse_dossier(json.loads((forgery or Forgery(log)).dossier(log.best, indexes, **scoped)))
    kind = cover.pop("payloadType", COVER_V2_TYPE if scoped else COVER_TYPE)
    payload = msgspec.json.encode(json.loads(Envelope.from_json(made.cover).payload) | cover)
    return replace(made, cover=Envelope.sign(kind, payload, log.node.signing_key).to_json())


def test_a_seal_needs_this_logs_key_origin_and_form(log):
    true, key = seal(log), log.node.signing_key
    text = open_seal(true, log.log_key).text
    for note, code in (
        (seal(log, origin="other.example.org"), "WRONG_LOG_KEY"),
        (sign_note(text, name=ORIGIN, key=PrivateKey.generate()), "WRONG_LOG_KEY"),
        (true.replace(f"\n{SIZE}\n", "\n9\n"), "BAD_SEAL"),
        (seal(log, size=0), "BAD_SEAL"),
        (seal(log, recorded_at="noonZ"), "BAD_SEAL"),
        (checkpoint(log).text, "BAD_SEAL"),
        (sign_note(text.replace("/v1", "/v2", 1), name=ORIGIN, key=key), "UPGRADE_REQUIRED"),
    ):
        assert fault_of(open_seal, note, log.log_key) == f"{code} at seal"


@pytest.mark.parametrize(
    "lie", [{"root": bytes(32)}, {"recorded_at": "2020-01-01T00:00:00.000Z"}, {"runs": 2}, {"results_root": bytes(32)}]
)
def test_an_audit_checks_every_line_of_a_seal(log, lie):
    true, false = seal(log), seal(log, **lie)
    log.run(900)
    assert audited(log, true).frontier.size == SIZE + 1
    assert fault_of(audited, log, false) == f"FALSE_SEAL at against kept: the seal at size {SIZE}"


def test_only_true_signatures_of_auditors_count_towards_a_certificate(log):
    plain, absent, auditor = certificate(log), Signer("absent"), Signer()
    signed, both = auditor.signed(plain), [absent.verifier, auditor.verifier]
    assert verify_certificate(signed, log.log_key, both, 1).auditors == [str(auditor.verifier)]
    assert fault_of(verify_certificate, signed, log.log_key, both) == "TOO_FEW_AUDITORS at seal"
    for note in (plain.seal + auditor.line(seal(log, runs=2)), "junk"):
        assert fault_of(signed_by, note, both, log.log_key) == "BAD_SEAL at seal"
    assert signed_by(plain.seal, [log.log_key], log.log_key) == []
    edited = replace(plain, line=plain.line.replace(b"reported", b"verified"))
    assert fault_of(verify_certificate, edited, log.log_key) == "BAD_PROOF at line"
    assert fault_of(audited, log, edited) == "BAD_PROOF at kept: line"


def test_a_sealed_line_must_be_a_result_line(log):
    true = json.loads(certificate(log).line)
    unranked = {"rank": None, "cohort": None, "cohortSize": None}
    for fits in ({}, unranked, {"rank": None, "cohortSize": 0}):
        line = canonical_json(true | fits)
        assert verify_certificate(certificate(log, line), log.log_key).rank == (true | fits)["rank"]
    changes = {"rank": 2}, {"rank": -1}, {"cohort": None}, {"cohortSize": 0}, {"more": 1}
    for line in (json.dumps(true).encode(), *(canonical_json(true | change) for change in changes)):
        assert fault_of(verify_certificate, certificate(log, line), log.log_key) == "BAD_CERTIFICATE at line"


def test_each_kind_of_kept_file_is_recognised_and_proves_a_rollback_or_a_fork(log):
    kept = receipt(log, NOTE)
    files = [checkpoint(log).text, kept.proof, Forgery(log).export(), kept, {"receipt": kept}, dossier(log)]
    files += [seal(log), certificate(log)]
    assert audited(log, *files, checkpoint(log, 0).text, checkpoint(log, 1).text).frontier.size == SIZE
    shorter, forked = Forgery(log), Forgery(log)
    del shorter.events[NOTE], forked.events[NOTE]
    forked.append(p.RunRetracted(reason="mistake"), log.best)
    assert {fault_of(audited, log, each, forgery=shorter).split()[0] for each in files} == {"ROLLBACK"}
    assert [fault_of(audited, log, each, forgery=forked) for each in files[:6]] == [
        *[f"FORK at against kept: the first {SIZE} events"] * 3,
        *[f"FORK at event {NOTE}"] * 3,
    ]


@pytest.mark.parametrize(
    ("content", "code"),
    [
        ("plain text", "WRONG_FORMAT"),
        ({"other": 1}, "WRONG_FORMAT"),
        ({"receipt": 1}, "WRONG_FORMAT"),
        ({"leaf": 1}, "BAD_RECEIPT"),
        ({"format": "kiledger-dossier/v1"}, "MALFORMED_DOSSIER"),
        ({"format": "kiledger-dossier/v9"}, "UPGRADE_REQUIRED"),
        ({"format": "kiledger-certificate/v1"}, "BAD_CERTIFICATE"),
        ({"format": "kiledger-certificate/v9"}, "UPGRADE_REQUIRED"),
    ],
)
def test_a_file_that_is_no_proof(content, code):
    assert fault_of(read_proof, as_file(content)).startswith(f"{code} at kept")


def test_a_routine_change_of_key_excuses_nothing_that_the_old_key_signed(log):
    log.upgrade()
    true, forked, false = checkpoint(log).text, checkpoint(log, root=bytes(32)).text, seal(log, runs=9)
    _, old = log.rekey("retired")
    late = checkpoint(log, key=old).text
    log.rekey("compromised")  # a later theft is no excuse either
    assert audited(log, true).frontier.size == log.size
    codes = [fault_of(audited, log, each).split()[0] for each in (forked, false, late)]
    assert codes == ["FORK", "FALSE_SEAL", "WRONG_LOG_KEY"]


@pytest.mark.parametrize("v2", [False, True])
def test_a_cover_of_the_present_answers_for_what_was_recorded_well_before_it(log, v2):
    def signed_in(minutes):
        return dossier(log, v2=v2, issuedAt=format_time(log.now() + timedelta(minutes=minutes)))

    soon, stale = signed_in(9), signed_in(11)
    log.run(2000)
    assert audited(log, stale).frontier.size == log.size, "another run's event does not belong in it"
    past = dossier(log, range(SIZE), v2=True, at=SIZE, issuedAt="2100-01-01T00:00:00.000Z")
    retracted_at = log.size
    log.retract(log.best)
    assert fault_of(audited, log, stale) == f"BAD_COVER at event {retracted_at}"
    assert audited(log, soon, past).frontier.size == log.size


def test_an_evidence_cover_does_not_answer_for_later_notes(log):
    later = {"v2": True, "issuedAt": format_time(log.now() + timedelta(hours=1))}
    evidence, whole = dossier(log, range(NOTE), scope="evidence", **later), dossier(log, **later)
    log.attest(log.best)
    assert audited(log, evidence).frontier.size == log.size
    assert fault_of(audited, log, whole) == f"BAD_COVER at event {SIZE}"


def test_what_a_replaced_key_signed_counts_only_up_to_its_replacement(log):
    log.upgrade()
    kept = [checkpoint(log).text, receipt(log, RUN), dossier(log), certificate(log)]
    last, (_, old) = log.size, log.rekey("compromised")
    assert audited(log, *kept).frontier.size == last + 1
    for stolen in (checkpoint(log, key=old), checkpoint(log, last, bytes(32), old)):
        assert fault_of(audited, log, stolen.text) == "OLD_KEY_DIFFERS at against kept"
    stranger = PrivateKey.generate()
    unknown = as_file(checkpoint(log, key=stranger).text)
    assert fault_of(read_earlier, unknown, log.log_key).startswith("WRONG_LOG_KEY")
    claimed = read_earlier(unknown, log.log_key, lambda: [VerifierKey(ORIGIN, stranger.public)])
    found = fault_of(audit, log.entries(), checkpoint(log), log.log_key, against=[claimed])
    assert found == "WRONG_LOG_KEY at against kept"
    found = fault_of(audit, log.entries(), checkpoint(log, key=old), VerifierKey(ORIGIN, old.public))
    assert found == f"WRONG_LOG_KEY at event {last}"


def test_the_entries_must_be_exactly_those_that_the_checkpoint_signs(log):
    entries = log.entries()
    for given, signed, fault in (
        (entries, checkpoint(log, NOTE), f"UNSIGNED_EVENT at event {NOTE}"),
        (entries[:NOTE], checkpoint(log), f"TRUNCATED at event {NOTE}"),
        ([], checkpoint(log, 0), "TRUNCATED at event 0"),
        (entries, checkpoint(log, root=bytes(32)), "ROOT_MISMATCH at checkpoint"),
        ([*entries[:RUN], entries[NOTE]], checkpoint(log), f"WRONG_INDEX at event {RUN}"),
    ):
        assert fault_of(audit, given, signed, log.log_key) == fault
    seen = []
    audit(entries[:1], checkpoint(log, 1), log.log_key, observe=seen.append)
    assert [each.checked.index for each in seen] == [0]


def test_entries_keep_their_positions_across_chunks(log, monkeypatch):
    monkeypatch.setattr("projections.verify.audit._CHUNK_ENTRIES", 2)
    found = [(entry, checked.index) for entry, checked in check_entries(log.entries()[1:], ORIGIN, start=1)]
    assert found == list(zip(log.entries(), range(SIZE), strict=True))[1:]


def test_event_0_must_name_a_key_of_its_own_origin(log):
    for named in ("junk", str(VerifierKey("other.example.org", log.log_key.public))):
        forgery = Forgery(log)
        forgery.events.clear()
        forgery.append(p.LedgerCreated(log_key=named, policy="v1"), log.admin.id)
        assert fault_of(audited, log, forgery=forgery) == "WRONG_LOG_KEY at event 0"


def test_a_replay_refuses_what_the_sequencer_would_never_have_stored(log):
    def fault_after(edit):
        forgery = Forgery(log)
        edit(forgery)
        return fault_of(audited, log, forgery=forgery)

    assert fault_after(lambda it: it.edit_leaf(NOTE, recorded_at="2020-01-01T00:00:00.000Z")).startswith("TIME_REV")
    assert fault_after(lambda it: it.events.append(it.events[NOTE])) == f"REPEATED_EVENT at event {SIZE}"
    assert fault_after(lambda it: it.append(p.RunReinstated(reason="r"), log.best)).startswith("ALREADY_STANDING")
    assert fault_after(lambda it: it.append(p.LedgerUpgraded(policy="v9"), log.admin.id)).startswith("UPGRADE_REQ")


def test_an_erased_payload_needs_its_redaction(log):
    early = Forgery(log)
    log.redact(log.best, log.note.event)
    late = Forgery(log)
    early.events[NOTE][1] = late.events[NOTE][1] = None
    assert audited(log, forgery=late).erased == verify_dossier(dossier(log, forgery=late), log.log_key).erased == 1
    unexplained = f"ERASED_WITHOUT_REDACTION at event {NOTE}"
    assert fault_of(audited, log, forgery=early) == unexplained
    assert fault_of(verify_dossier, dossier(log, range(SIZE), early), log.log_key) == unexplained


def test_a_live_log_gets_one_chance_to_show_each_redaction(log):
    replay, later = Replay(log.state), [{2}, set()]

    def catch_up():
        replay.unexplained = later.pop(0)

    replay.unexplained = {1}
    replay.await_redactions(catch_up)
    assert later == []
    replay.unexplained, later = {7}, [{6, 7}]
    assert fault_of(replay.await_redactions, catch_up) == "ERASED_WITHOUT_REDACTION at event 7"


@pytest.mark.parametrize("same_hash", [False, True])
def test_spilled_rows_are_found_replaced_and_kept_in_order(monkeypatch, same_hash):
    monkeypatch.setattr(spilling, "_HELD", 2)
    if same_hash:  # the mark is then also the bytes of the first place, one field further on
        monkeypatch.setattr(spilling, "hash", lambda text: 0, raising=False)
    table, plain = PackedEventIndex(), {}
    for index, key in enumerate("abcadebbfa"):
        table[key] = plain[key] = EventRef(index, "type\n", key, "é")
        assert [table[each] for each in "abcdefg"] == [plain.get(each) for each in "abcdefg"]
        assert len(table) <= 2
    assert list(table.in_order()) == list(plain.values())


def test_a_late_workload_names_the_cohorts_whose_wait_was_spilled(log, monkeypatch):
    workloads = [m.workload(tokens) for tokens in range(300, 306)]
    for manifest in (*(m.run(workloadDigest=each.digest) for each in workloads), *workloads):
        log.ingest(manifest)
    whole = audited(log)
    monkeypatch.setattr(spilling, "_HELD", 2)
    lines = iter(Forgery(log).export().splitlines())
    lean = audit(lines, read_header(lines, log.log_key), log.log_key, lean=True)
    assert len(lean.state.awaiting) <= 2
    assert sum(cohort.comparison_key is not None for cohort in lean.state.cohorts.in_order()) >= len(workloads)
    assert lean.state_digest() == whole.state_digest()


@pytest.mark.parametrize(
    "lie",
    [
        {"payloadType": COVER_V2_TYPE},
        {"scope": "all"},
        {"size": SIZE + 1},
        {"issuedAt": "2026-06-01T00:00:00"},
        {"run": 1},
        {"v2": True, "scope": None},
        {"v2": True, "at": NOTE},
        {"v2": True, "at": SIZE + 1},
        {"v2": True, "asOf": "2026-06-01T00:00:01"},
        {"v2": True, "asOf": "2020-01-01T00:00:00.000Z"},
    ],
    ids=str,
)
def test_a_cover_must_fit_its_format_and_its_checkpoint(log, lie):
    true = verify_dossier(dossier(log, v2="v2" in lie), log.log_key)
    assert (true.at, true.scope, true.level, true.events) == (SIZE, "all", "reported", SIZE)
    assert fault_of(verify_dossier, dossier(log, **lie), log.log_key) == "BAD_COVER at cover"


def test_a_dossier_holds_exactly_the_proved_events_of_its_cover(log):
    true = dossier(log)
    unproved = replace(true, events=[*true.events[:NOTE], replace(true.events[NOTE], proof=[bytes(32)])])
    unsigned = replace(true, cover=true.cover | {"signatures": dossier(log, range(NOTE)).cover["signatures"]})
    for false, fault in (
        (unproved, f"BAD_PROOF at event {NOTE}"),
        (unsigned, "BAD_COVER at cover"),
        (replace(true, events=true.events[:NOTE]), f"INCOMPLETE_DOSSIER at event {NOTE}"),
        (replace(true, events=[*true.events, true.events[NOTE]]), "MALFORMED_DOSSIER at events"),
        (dossier(log, range(1, SIZE)), "MALFORMED_DOSSIER at events"),
        (dossier(log, range(RUN)), "INCOMPLETE_DOSSIER at events"),
        (dossier(log, v2=True, scope="evidence"), f"MALFORMED_DOSSIER at event {NOTE}"),
    ):
        assert fault_of(verify_dossier, false, log.log_key) == fault
    assert fault_of(audited, log, unproved) == f"BAD_PROOF at kept: event {NOTE}"


def test_a_dossier_under_a_new_log_key_must_show_it_unless_it_is_of_the_past(log):
    log.upgrade(), log.rekey()
    assert verify_dossier(dossier(log, range(SIZE), v2=True, at=SIZE), log.log_key).at == SIZE
    assert fault_of(verify_dossier, dossier(log, range(SIZE)), log.log_key) == "WRONG_LOG_KEY at event 0"
    log.node.signing_key = log.rekey()[1]
    replaced = VerifierKey(ORIGIN, log.node.signing_key.public)
    log.run(900)
    past = dossier(log, range(log.size - 1), v2=True, at=log.size - 1)
    assert fault_of(verify_dossier, past, replaced) == f"WRONG_LOG_KEY at event {log.size - 2}"


def test_an_audit_proves_that_a_cover_left_an_event_out_or_misstated_its_time(log):
    log.grant("maintainer")
    other, size = log.run(900), log.size
    log.revoke(PrivateKey.generate())
    log.skew = timedelta(seconds=1)
    log.retract(other)
    needed = [0, 1, 2, RUN, NOTE, SIZE]
    evidence = dossier(log, [0, 1, 2, RUN, SIZE], v2=True, scope="evidence")
    past = dossier(log, needed[:SIZE], v2=True, at=SIZE, asOf="2026-06-01T00:00:00.000Z")
    assert audited(log, dossier(log, needed), evidence, past).frontier.size == log.size
    for omitted in needed[1:]:
        partial = dossier(log, [index for index in needed if index != omitted])
        assert fault_of(audited, log, partial) == f"INCOMPLETE_DOSSIER at event {omitted}"
    assert fault_of(audited, log, dossier(log, needed, v2=True, at=size)) == f"BAD_COVER at event {size - 1}"


def test_the_summary_counts_open_and_expired_requests(log):
    runner = log.runner()
    for hours in (1, 3, 3):
        log.request(log.best, runner, expires_in=timedelta(hours=hours))
    log.skew = timedelta(hours=2)
    log.rerun(log.best, runner, 5000)
    summary = summarise(audited(log), log.log_key)
    assert (summary.unanswered_requests, summary.expired_requests, summary.contested) == (3, 1, 1)
    assert (summary.events["rerun.requested"], summary.levels["reported"], summary.erased) == (4, 1, 0)


def test_the_state_digest_depends_on_the_rows(log):
    other = Forgery(log)
    del other.events[NOTE]
    other.append(p.RunRetracted(reason="mistake"), log.best)
    assert audited(log).state_digest() != audited(log, forgery=other).state_digest()


def test_a_cover_is_signed_under_the_type_of_its_format(log):
    for scoped in ({}, {"at": SIZE, "as_of": format_time(log.now()), "scope": "all"}):
        made = parse_dossier(json.loads(Forgery(log).dossier(log.best, range(SIZE), **scoped)))
        assert verify_dossier(made, log.log_key).run == log.best


def test_an_audit_needs_the_manifests_of_the_covers_own_run(log):
    log.ingest(m.WORKLOAD), log.ingest(m.IMPLEMENTATION)
    assert fault_of(audited, log, dossier(log, range(SIZE))) == f"INCOMPLETE_DOSSIER at event {SIZE}"


def test_a_dossier_takes_the_logs_word_for_the_run_that_supersedes_its_own(log):
    newer = log.run(900)
    index = log.send(p.RunSuperseded(by=newer, reason="newer"), log.best).index
    assert verify_dossier(dossier(log, [*range(SIZE), index]), log.log_key).standing.superseded_by == newer


@pytest.mark.parametrize(("bound", "value", "read"), [("_CHUNK_ENTRIES", 2, 2), ("_CHUNK_BYTES", 1, 1)])
def test_an_audit_reads_only_one_chunk_ahead(log, monkeypatch, bound, value, read):
    monkeypatch.setattr(f"projections.verify.audit.{bound}", value)
    entries = iter(log.entries())
    next(check_entries(entries, ORIGIN))
    assert len(list(entries)) == SIZE - read
