"""What policy v1 answers to a stored case, and `stateDigest` at each size of the frozen log.

It imports only what release 1.0 had, so that the same code asks 1.0 and every later version.

A case is one signed event, applied at `time` to the first `size` events of the frozen log and then to the events of
the cases that it names in `after`. It holds a `payload` and its `signature`, or a whole envelope as `body`.
`payloadBytes` and `bodyBytes` stand for spaces that pad one or the other to that length.
"""

import json
from datetime import datetime
from functools import cache
from pathlib import Path

from ledger.export import decode_entry
from msgspec.structs import astuple
from projections.replay import LogReplay, check_entry

from keys.encoding import to_base64
from keys.note import VerifierKey
from ledger.errors import Refusal
from ledger.events.statement import open_envelope
from projections.rules.policy import decide

RELEASE = Path(__file__).parent / "1.0.0"
CASES_FILE, DIGESTS_FILE = RELEASE / "policy.jsonl", RELEASE / "state_digests.json"
LOG_KEY = VerifierKey.parse(json.loads((RELEASE / "expected.json").read_text())["logKey"])
# In 1.0 the rules also gave rows for searching and listing, which are no part of the state.
_STATE_TABLES = ("keys", "manifests", "runs", "history", "cohorts", "reruns", "reports", "marks")


@cache
def frozen_log():
    _, *lines = (RELEASE / "export.jsonl").read_bytes().splitlines()
    return [check_entry(decode_entry(line, index), LOG_KEY.name, index) for index, line in enumerate(lines)]


def state_at(size):
    replay = LogReplay(LOG_KEY)
    for checked in frozen_log()[:size]:
        replay.apply(checked)
    return replay.state


def state_digests():
    """By log size, from 0."""
    replay = LogReplay(LOG_KEY)
    digests = [replay.state_digest()]
    for checked in frozen_log():
        replay.advance(checked)
        digests.append(replay.state_digest())
    return digests


def body_of(case):
    if "body" in case:
        return case["body"].encode().ljust(case.get("bodyBytes", 0))
    payload = to_base64(case["payload"].encode().ljust(case.get("payloadBytes", 0)))
    signatures = [{"sig": case["signature"]}]
    return json.dumps(
        {"payload": payload, "payloadType": "application/vnd.in-toto+json", "signatures": signatures}
    ).encode()


def state_before(case, cases):
    """The state that the case's event meets, and the index that it would get."""
    state = state_at(case["size"])
    for index, name in enumerate(case["after"], case["size"]):
        event = open_envelope(body_of(cases[name]), LOG_KEY.name)
        state.record(event, index, decide(state, event, index, datetime.fromisoformat(cases[name]["time"])))
    return state, case["size"] + len(case["after"])


def answer(case, state, index):
    try:
        rows = decide(state, open_envelope(body_of(case), LOG_KEY.name), index, datetime.fromisoformat(case["time"]))
    except Refusal as refusal:
        return {"class": type(refusal).__name__, "code": refusal.code, "where": refusal.where}
    return {
        "rows": [
            [row.TABLE, *astuple(row)[: getattr(row, "RELEASED_FIELDS", None)]]
            for row in rows
            if row.TABLE in _STATE_TABLES
        ]
    }
