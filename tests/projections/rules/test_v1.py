"""Policy v1 is frozen: it answers every stored case as release 1.0 did, and gives the same `stateDigest`.

A failure here means that old logs would replay differently. Mend the code, and never the stored answers.
"""

import json
from datetime import datetime

import pytest
from msgspec.structs import replace

from ledger.errors import Invalid
from ledger.events.statement import open_envelope
from projections.rules import policy
from projections.rules.policy import V1
from projections.state import Lookup
from tests.frozen.policy import CASES_FILE, DIGESTS_FILE, LOG_KEY, RELEASE, answer, body_of, state_before, state_digests

CASES = {case["name"]: case for case in map(json.loads, CASES_FILE.read_text().splitlines())}


def contents(state):
    return repr({name: value for name, value in vars(state).items() if isinstance(value, Lookup | str)})


@pytest.mark.parametrize("group", sorted({name.partition(":")[0] for name in CASES}))
def test_each_stored_event_gets_the_answer_of_release_1_0(group):
    found, stored = {}, {name: case["answer"] for name, case in CASES.items() if name.startswith(f"{group}:")}
    for name in stored:
        state, index = state_before(CASES[name], CASES)
        before = contents(state)
        found[name] = answer(CASES[name], state, index)
        assert contents(state) == before, f"{name}: deciding changes nothing"
    assert found == stored
    assert json.dumps(found) == json.dumps(stored), "1, 1.0 and true are equal only in Python"


def test_every_type_of_v1_is_refused_in_some_case_and_admitted_in_another():
    def types(outcome):
        return {name.partition(":")[0] for name, case in CASES.items() if outcome in case["answer"]}

    assert types("code") == {*V1.events, "envelope", "statement"}
    assert types("code") - types("rows") == {"ledger.upgraded"}


def test_the_state_digest_at_every_size_is_that_of_release_1_0():
    stored, expected = json.loads(DIGESTS_FILE.read_text()), json.loads((RELEASE / "expected.json").read_text())
    assert stored[expected["size"]] == expected["stateDigest"]
    assert state_digests() == stored


@pytest.mark.parametrize("name", ["run.retracted: by the admin", "run.retracted: revocation before role"])
def test_a_type_that_is_not_in_force_is_refused_whoever_signs(monkeypatch, name):
    def without(event_type):
        events = {other: rule for other, rule in V1.events.items() if other != event_type}
        monkeypatch.setitem(policy.POLICIES, "v1", replace(V1, events=events))

    case = CASES[name]
    event, (state, index) = open_envelope(body_of(case), LOG_KEY.name), state_before(case, CASES)
    without("run.reinstated")
    assert answer(case, state, index) == case["answer"]
    without("run.retracted")
    before = contents(state)
    with pytest.raises(Invalid) as caught:
        policy.decide(state, event, index, datetime.fromisoformat(case["time"]))
    assert (caught.value.code, caught.value.where) == ("TYPE_NOT_IN_FORCE", "predicateType")
    assert contents(state) == before and state.events[event.id] is None


def test_the_sequencer_stores_nothing_of_a_type_that_is_not_in_force(desk, monkeypatch):
    first, second = desk.run(), desk.run()
    desk.retract(first)
    events = {name: rule for name, rule in V1.events.items() if name != "run.retracted"}
    monkeypatch.setitem(policy.POLICIES, "v1", replace(V1, events=events))
    with desk.refuses("TYPE_NOT_IN_FORCE"):
        desk.retract(second)
    desk.attest(second)
