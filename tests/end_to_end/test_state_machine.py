"""Random histories of every event type, signed by every role, against the ledger's promises."""

import itertools
import random
from collections import Counter
from contextlib import ExitStack, suppress
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import mkdtemp

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test
from msgspec.structs import replace

from cli.local import LocalTransport
from keys.ed25519 import PrivateKey
from keys.encoding import to_base64
from kiledger import LedgerClient, Mirror
from ledger.errors import Refusal
from ledger.events import predicates as p
from ledger.times import format_time
from ledger.tlog.checkpoint import open_checkpoint
from projections.node import rebuild
from projections.node.folder import DataFolder
from projections.queries.seals import results_of
from projections.replications import replications
from projections.rules import policy, ranking
from projections.rules.evidence import LEVELS
from projections.state import State
from projections.verify.audit import audit
from projections.verify.replay import LogReplay, PackedEventIndex, check_entry
from projections.verify.summary import summarise
from tests.support import manifests as m
from tests.support.databases import DATABASES, new_database
from tests.support.desk import ORIGIN, Desk, event_id
from tests.support.ranks import plain_ranks

COMMUNITY = {
    "attestation.filed",
    "attestation.withdrawn",
    "report.filed",
    "report.resolved",
    "content.redacted",
    "source.checked",
    "artifact.published",
    "artifact.erased",
}
# What a server adds to the rows of a rerun.
FROM_EVENTS = {"software_differences": ()} | dict.fromkeys(
    ["environment", "checks", "description", "output_digest", "applied_tolerance", "explanation"]
)
seeds = st.integers(0, 2**32)


def standings(state):
    """Each run's level, rank and place in its cohort's list, worked out plainly from a replayed state."""
    found = {digest: (latest.level, latest.contested, None, None) for digest, latest in state.latest.items()}
    for cohort in state.cohorts:
        members = [
            run
            for run in state.runs.values()
            if run.cohort == cohort and not ranking.ineligible(run, state.latest[run.digest])
        ]
        profile = "source_native" if any(run.native for run in members) else "strict_exact"
        ranks = {
            each[1]: rank
            for rank, each in plain_ranks(
                sorted((run.value, run.digest, run.low, run.high) for run in members), profile
            )
        }
        members.sort(key=lambda run: run.digest)
        members.sort(key=lambda run: run.observed, reverse=True)
        members.sort(key=lambda run: (ranks[run.digest], -LEVELS.index(found[run.digest][0])))
        for place, run in enumerate(members):
            found[run.digest] = (*found[run.digest][:2], ranks[run.digest], place)
    return found


class LedgerMachine(RuleBasedStateMachine):
    """Each step is usually signed by a key that may sign it, and now and then by any key at all."""

    def __init__(self, desk, tally, finish):
        super().__init__()
        self.desk, self.tally, self.finish = desk, tally, finish
        self.keys = {
            "admin": [desk.admin],
            "maintainer": [desk.grant("maintainer")],
            "ingester": [desk.grant("ingester")],
        }
        self.keys["runner"] = [desk.runner(*place) for place in (("a", "x"), ("a", "y"), ("b", "y"), ("c", "z"))]
        self.keys["community"] = [PrivateKey.generate() for _ in range(3)]
        self.keys["admin"] += [desk.grant("admin") for _ in range(2)]
        self.runs, self.notes, self.reports, self.requests = [desk.run(), desk.run()], [], [], []
        self.ingested_at, self.observed = {run: desk.view(run).index for run in self.runs}, {}

    def chance(self, seed):
        """Hypothesis favours small seeds, so the log's size is mixed in to keep steps from repeating."""
        return random.Random(f"{seed} {self.desk.size}")

    def live(self, at=None):
        """Each run's level, rank and place in its cohort's list, as the ledger serves them."""
        found, rankings = {}, {}
        for view in (self.desk.view(run, at) for run, index in self.ingested_at.items() if at is None or index < at):
            if view.rank and view.cohort.id not in rankings:
                rankings[view.cohort.id] = [digest for digest, _ in self.desk.ranking(view.digest, at)]
            place = rankings[view.cohort.id].index(view.digest) if view.rank else None
            found[view.digest] = view.evidence.level, view.evidence.contested, view.rank, place
        return found

    def observe(self):
        """Every row, and each run's level. They are read again only when the log has grown."""
        if (size := self.desk.size) not in self.observed:
            self.observed = {size: (self.desk.dump(), {run: self.desk.level(run) for run in self.runs})}
        return self.observed[size]

    def results_root(self):
        return self.desk.read(results_of).root

    def send(self, chance, predicate, subject, rightful):
        everyone = list(itertools.chain(*self.keys.values()))
        key = chance.choice(
            everyone if chance.random() < 0.2 else self.keys[rightful] if isinstance(rightful, str) else [rightful]
        )
        envelope = self.desk.sign(predicate, subject, key)
        if rightful == "admin" and predicate.TYPE != p.ActApproved.TYPE and chance.random() < 0.7:
            approval = p.ActApproved(expires_at=format_time(self.desk.now() + timedelta(hours=1)))
            self.send(chance, approval, event_id(envelope), "admin")
        keeps_results = predicate.TYPE in (*COMMUNITY, "manifest.corrected", "key.vouched", "ledger.upgraded")
        root = self.results_root() if keeps_results or key in self.keys["community"] else None
        rows, before = self.observe()
        (outcome,) = self.desk.append(envelope)
        self.tally[predicate.TYPE, isinstance(outcome, Refusal)] += 1
        if isinstance(outcome, Refusal):
            assert self.desk.dump() == rows, "a refusal changes nothing"
            return None
        _, after = self.observe()
        if predicate.TYPE == p.RerunCompleted.TYPE:
            self.tally.update(self.desk.view(subject).ineligible)
        if root is not None:
            assert self.results_root() == root, "no community event changes the results root"
        for run in before:
            if LEVELS.index(after[run]) > LEVELS.index(before[run]):
                assert (predicate.TYPE, subject) == ("rerun.completed", run), "only a controlled rerun raises a level"
                self.tally[after[run]] += 1
        return outcome.receipt.event, subject, key

    @rule(seed=seeds)
    def ingest(self, seed):
        chance = self.chance(seed)
        value = chance.choice([990, 1000, 1010])
        extras = chance.choice([{}, {"evidence": m.LOGS}, {"status": "timeout"}, {"sourceNative": {"source": "s"}}])
        run = m.run(
            value,
            interval=chance.choice([None, (value - 6, value + 6)]),
            observedAt=f"2026-01-0{chance.randint(1, 3)}T00:00Z",
            **extras,
        )
        manifest = chance.choice([run, run, run, m.serving_run(), m.WORKLOAD, m.IMPLEMENTATION])
        if self.send(
            chance, p.ManifestIngested(manifest=manifest.document), manifest.digest, "ingester"
        ) and manifest.kind.endswith("Run"):
            self.desk.originals[manifest.digest] = manifest
            self.runs.append(manifest.digest)
            self.ingested_at[manifest.digest], self.observed = self.desk.view(manifest.digest).index, {}

    @rule(seed=seeds)
    def speak(self, seed):
        chance = self.chance(seed)
        run = chance.choice(self.runs)
        if sent := self.send(
            chance, p.AttestationFiled(kind="reproduced", body="b", observed_ns=1000), run, "community"
        ):
            self.notes.append(sent)
        if sent := self.send(chance, p.ReportFiled(reason="other", detail="d"), run, "community"):
            self.reports.append(sent)
        self.send(chance, p.SourceChecked(snapshot_digest=run, outcome="differs"), run, "ingester")

    @rule(seed=seeds)
    def follow_up(self, seed):
        chance = self.chance(seed)
        if self.notes and self.reports:
            (note, run, author), (report, reported, _) = chance.choice(self.notes), chance.choice(self.reports)
            steps = [
                (p.AttestationWithdrawn(event=note), run, author),
                (p.ContentRedacted(event=note, reason="r"), run, "maintainer"),
                (p.ContentRedacted(event=report, reason="r"), reported, "maintainer"),
                (p.ReportResolved(event=report, outcome="resolved"), reported, "maintainer"),
            ]
            for step in chance.choices(steps, k=2):
                self.send(chance, *step)

    @rule(seed=seeds, count=st.integers(1, 3))
    def rerun(self, seed, count):
        chance = self.chance(seed)
        run = chance.choice(self.runs[:4])
        for runner in chance.sample(self.keys["runner"], count):
            expires_at = format_time(self.desk.now() + timedelta(hours=1))
            repeats = 5 if self.has_repeats(chance) else None
            tolerance = chance.choice([0.05, 0.05, 0.1])
            asked = p.RerunRequested(runner=runner.id, tolerance=tolerance, repeats=repeats, expires_at=expires_at)
            if sent := self.send(chance, asked, run, "maintainer"):
                self.requests.append((sent[0], run, runner))
            if self.requests and chance.random() < 0.9:
                request, subject, key = self.requests[-1] if chance.random() < 0.8 else chance.choice(self.requests)
                outcomes = [
                    {"value": 1500},
                    {"status": "runtime_error"},
                    {"environment": m.environment(product="other")},
                ]
                result = {"value": 1000} | chance.choice([{}] * 6 + outcomes)
                if self.has_repeats(chance) and "status" not in result:
                    result["value"] = [result["value"] + chance.choice([0, 0, 0, 0, -200, 200]) for _ in range(5)]
                self.send(chance, self.desk.result(subject, request, **result), subject, key)

    def has_repeats(self, chance):
        """Whether to write the event as policy v3 wants it. Now and then it is written for the wrong policy."""
        return self.desk.read(lambda reading: reading.state.policy == "v3") != (chance.random() < 0.05)

    @rule(seed=seeds)
    def void_and_publish(self, seed):
        chance = self.chance(seed)
        if self.requests:
            request, run, _ = chance.choice(self.requests)
            self.send(chance, p.RerunVoided(request=request, reason="r"), run, "admin")
        artifact = chance.choice([*self.runs[:2], m.fake_digest("code")])  # its digest may be a run's
        self.send(chance, p.ArtifactPublished(), artifact, chance.choice(["runner", "ingester", "maintainer"]))
        if chance.random() < 0.5:
            self.send(chance, p.ArtifactErased(reason="r"), artifact, "maintainer")

    @rule(seed=seeds)
    def change_standing(self, seed):
        chance = self.chance(seed)
        run = chance.choice(self.runs[:4])
        fall = chance.choice([p.RunRetracted(reason="r"), p.RunSuperseded(by=chance.choice(self.runs), reason="r")])
        for predicate in (fall, p.RunReinstated(reason="r")):
            if chance.random() < 0.7:
                self.send(chance, predicate, run, "admin")

    @rule(seed=seeds)
    def change_keys(self, seed):
        chance = self.chance(seed)
        role, key = chance.choice(list(self.keys)), PrivateKey.generate()
        place = {"operator": chance.choice("abc"), "host": chance.choice("xyz")} if role == "runner" else {}
        if role != "community" and self.send(
            chance, p.KeyGranted(key=to_base64(key.public), role=role, name="n", **place), key.id, "admin"
        ):
            self.keys[role].append(key)
        revoked, since = (
            chance.choice(self.keys[chance.choice([role, "runner"])]),
            chance.choice([None, chance.randrange(self.desk.size)]),
        )
        self.send(
            chance,
            p.KeyRevoked(reason="abuse", distrust_from=since),
            revoked.id,
            chance.choice(["admin", "admin", revoked]),
        )

    @rule(seed=seeds)
    def meddle(self, seed):
        chance = self.chance(seed)
        self.desk.skew += timedelta(minutes=chance.choice([0, 25, 61]))
        self.observed = {}
        predicate = chance.choice(
            [p.LedgerCreated(log_key=str(self.desk.log_key), policy="v1"), p.LedgerUpgraded(policy="v3")]
        )
        self.send(chance, predicate, self.desk.admin.id, self.desk.admin)

    @rule(seed=seeds)
    def govern(self, seed):
        chance, admin = self.chance(seed), self.desk.admin
        if chance.random() < 0.5:
            self.send(chance, p.LedgerUpgraded(policy=chance.choice(["v2", "v3"])), admin.id, admin)
        correction = p.ManifestCorrected(metadata={"name": "corrected"}, reason="r")
        self.send(chance, correction, chance.choice([*self.runs, m.WORKLOAD.digest]), "maintainer")
        self.send(chance, p.KeyVouched(name="n"), chance.choice(self.keys["community"]).id, "maintainer")
        self.send(chance, p.QuorumSet(admins=chance.randint(1, 3)), admin.id, admin)
        self.update_mirror()
        with suppress(Refusal):
            self.desk.rekey(*chance.sample(self.keys["admin"], chance.randint(0, 2)))
            self.tally[p.LedgerRekeyed.TYPE, False] += 1

    def update_mirror(self):
        home = self.desk.home
        with LedgerClient("http://here", log_key=self.desk.log_key, transport=LocalTransport(home)) as client:
            return Mirror(home.folder / "mirror", client).update()

    def teardown(self):
        try:
            self.check_replays()
            self.check_the_past()
        finally:
            self.finish()

    def check_replays(self):
        desk = self.desk
        checkpoint = open_checkpoint(desk.read(lambda reading: reading.head.checkpoint), desk.log_key)
        offline, checked = (
            audit(desk.entries(), checkpoint, desk.log_key),
            rebuild.check(desk.node.database, desk.log_key),
        )
        assert checked.differences == []
        assert checked.stored_state_digest == checked.state_digest == offline.state_digest()
        assert checked.results_root == self.results_root() == summarise(offline, desk.log_key).results_root
        assert self.live() == standings(offline.state)
        assert self.update_mirror().results_root == checked.results_root
        with DataFolder(desk.home.folder / "mirror").database() as copy:
            assert rebuild.check(copy, desk.log_key).stored_state_digest == checked.state_digest
        rows = desk.dump()
        desk.sql("DELETE FROM history", "DELETE FROM runs", "DELETE FROM reruns", "DELETE FROM cohorts")
        assert rebuild.rebuild(desk.node.database, desk.log_key).state_digest == offline.state_digest()
        assert desk.dump() | {"head": None} == rows | {"head": None}
        without_community = State(offline.state.first_log_key, PackedEventIndex())
        for each in (check_entry(entry, ORIGIN, index) for index, entry in enumerate(desk.entries())):
            if each.event.type not in COMMUNITY:
                rows = policy.decide(
                    without_community, each.event, each.index, datetime.fromisoformat(each.recorded_at)
                )
                without_community.record(each.event, each.index, rows)
        assert standings(without_community) == self.live(), "community events change no level, rank or order"

    def check_the_past(self):
        replay = LogReplay(self.desk.log_key)
        for index, entry in enumerate(self.desk.entries()):
            replay.advance(check_entry(entry, ORIGIN, index))
            assert self.live(at=index + 1) == standings(replay.state)
            for digest, run in replay.state.runs.items():
                moment, latest = datetime.fromisoformat(replay.recorded_at), replay.state.latest[digest]
                served = [replace(view, **FROM_EVENTS) for view in self.desk.reruns(digest, index + 1)]
                assert served == replications(replay.state, run, moment)
                assert self.desk.history(digest, index + 1)[-1].index == latest.log_index


def play_histories(request, folder, kind, count):
    """Gives how often each type was accepted and refused, and each level reached."""
    tally = Counter()

    def machine():
        with ExitStack() as stack:
            url = stack.enter_context(new_database(request, kind, migrated=True))
            desk = stack.enter_context(Desk(Path(mkdtemp(dir=folder)) / "data", url))
            return LedgerMachine(desk, tally, stack.pop_all().close)

    run_state_machine_as_test(machine, settings=settings(max_examples=count, stateful_step_count=30, derandomize=False))
    return tally


def is_rich_enough_to_prove_something(tally):
    never = {name for name in p.PREDICATES if not tally[name, False]}
    refused = sum(bool(tally[name, True]) for name in p.PREDICATES)
    return never == {"ledger.created"} and refused >= 19 and tally["replicated"] and tally["FAILED_RERUN"]


@pytest.mark.parametrize("kind", DATABASES)
def test_the_promises_hold_in_any_history(request, tmp_path, kind):
    tally = Counter()
    for _ in range(20):
        tally += play_histories(request, tmp_path, kind, 5)
        if is_rich_enough_to_prove_something(tally):
            return
    pytest.fail(f"the histories are too poor: {tally}")


@pytest.mark.postgresql
def test_the_promises_hold_in_a_few_histories_on_postgresql(request, tmp_path):
    """The test above takes minutes there, so only `make test-all` runs that."""
    assert play_histories(request, tmp_path, "postgresql", 2)
