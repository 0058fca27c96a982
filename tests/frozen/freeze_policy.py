"""Wrote 1.0.0/policy.jsonl and 1.0.0/state_digests.json: python -m tests.frozen.freeze_policy

The answers must be those of release 1.0. Run it with that release installed, in a folder that holds only tests/.

Each case states the code that it is meant to draw, so that it cannot miss its rule unnoticed. A name with
"before" has two faults, and pins which of them is reported.
"""

import json
from datetime import datetime, timedelta
from functools import partial

from keys import ed25519
from keys.dsse import Envelope
from keys.encoding import to_base64
from ledger import limits
from ledger.events.statement import PAYLOAD_TYPE, PREDICATE_PREFIX, STATEMENT_TYPE
from ledger.times import format_time
from projections.rules import policy
from tests.frozen.keys import derived_key
from tests.frozen.policy import CASES_FILE, DIGESTS_FILE, LOG_KEY, answer, frozen_log, state_before, state_digests
from tests.support import manifests as m

EVENTS = [checked.event for checked in frozen_log()]
NOW, LATER, OK = "2026-12-25T07:50:00.000Z", "2026-12-25T09:00:00.000Z", None
ADMIN, NORTH, SOUTH, STOLEN, AUTHOR = map(derived_key, range(1, 6))
STRANGER, MAINTAINER, INGESTER, DEPUTY, NEW = map(derived_key, range(100, 105))
# The frozen log's runs: WAITING has the open request 30, for SOUTH, and DISPUTED diverged at a tolerance of 0.05.
WAITING, BEST, DISPUTED, SUPERSEDED, RETRACTED, TIMED_OUT, SERVING, NATIVE = (
    EVENTS[index].subject for index in (3, 6, 7, 8, 9, 10, 11, 12)
)
OPEN_REQUEST, ANSWERED_REQUEST, NOTE, WITHDRAWN_NOTE, REDACTED_NOTE, REPORT = (
    EVENTS[index].id for index in (30, 20, 32, 33, 36, 38)
)
NOTHING = m.fake_digest("nothing")
CASES = {}


def store(name, code, signed, *, size=45, after=(), time=NOW):
    assert name not in CASES, name
    case = {"name": name, "size": size, "after": list(after), "time": time, **signed}
    CASES[name] = case | {"answer": answer(case, *state_before(case, CASES))}
    assert CASES[name]["answer"].get("code") == code, (name, CASES[name]["answer"])
    return name


def statement(type, subject, key, members):
    """A member that is `...` is left out."""
    common = {"origin": LOG_KEY.name, "publicKey": to_base64(key.public), "issuedAt": NOW, "nonce": f"{len(CASES):x}"}
    return {
        "_type": STATEMENT_TYPE,
        "subject": [{"digest": {"sha256": subject.removeprefix("sha256:")}}],
        "predicateType": PREDICATE_PREFIX + type,
        "predicate": {name: value for name, value in (common | members).items() if value is not ...},
    }


def signed(document, key, length=0):
    text = document if isinstance(document, str) else json.dumps(document, separators=(",", ":"))
    signature = to_base64(Envelope.sign(PAYLOAD_TYPE, text.encode().ljust(length), key).signature)
    return {"payload": text, "signature": signature} | ({"payloadBytes": length} if length else {})


def event(type, defaults, name, code, subject, key=ADMIN, /, *, size=45, after=(), time=NOW, **members):
    document = statement(type, subject, key, defaults | members)
    return store(f"{type}: {name}", code, signed(document, key), size=size, after=after, time=time)


create = partial(event, "ledger.created", {"logKey": str(LOG_KEY), "policy": "v1"})
upgrade = partial(event, "ledger.upgraded", {"policy": "v2"})
revoke = partial(event, "key.revoked", {"reason": "compromised"})
check_source = partial(event, "source.checked", {"snapshotDigest": NOTHING, "outcome": "differs"})
attest = partial(event, "attestation.filed", {"kind": "reproduced", "body": "b"})
withdraw = partial(event, "attestation.withdrawn", {})
report = partial(event, "report.filed", {"reason": "other", "detail": "d"})
resolve = partial(event, "report.resolved", {"outcome": "resolved"})
redact = partial(event, "content.redacted", {"reason": "r"})
request = partial(event, "rerun.requested", {"runner": NORTH.id, "tolerance": 0.05, "expiresAt": LATER})
retract = partial(event, "run.retracted", {"reason": "r"})
supersede = partial(event, "run.superseded", {"reason": "r", "by": BEST})
reinstate = partial(event, "run.reinstated", {"reason": "r"})


def grant(name, code, granted, key=ADMIN, *, subject=None, public=None, role="ingester", **options):
    members = {"key": public or to_base64(granted.public), "role": role, "name": "Née ✓"}
    return event("key.granted", members, name, code, subject or granted.id, key, **options)


def ingest(name, code, manifest, key=ADMIN, *, subject=None, document=None, **options):
    members = {"manifest": document or manifest.document}
    return event("manifest.ingested", members, name, code, subject or manifest.digest, key, **options)


def complete(name, code, result=None, key=SOUTH, *, subject=WAITING, environment=m.ENVIRONMENT, **options):
    members = {"request": OPEN_REQUEST, "run": (result or run(1003)).document, "environment": environment.document}
    return event("rerun.completed", members, name, code, subject, key, **options)


def run(value=1000, **spec):
    return m.run(value, **{"observedAt": "2026-02-01T00:00Z", **spec})


def id_of(name):
    return m.sha256_name(CASES[name]["payload"].encode())


def moved(time, **delta):
    return format_time(datetime.fromisoformat(time) + timedelta(**delta))


def envelopes():
    def case(name, code, document, key=STRANGER, *, length=0, sig=None, change=None, **members):
        envelope = Envelope.sign(PAYLOAD_TYPE, json.dumps(document).encode(), key).to_json()
        envelope["signatures"][0] |= sig or {}
        body = json.dumps(envelope | members)
        store(f"envelope: {name}", code, {"body": change or body} | ({"bodyBytes": length} if length else {}))

    note = statement("attestation.filed", BEST, STRANGER, {"kind": "reproduced", "body": "b"})
    farewell = statement("key.revoked", STRANGER.id, STRANGER, {"reason": "retired"})
    ban = statement("key.revoked", STRANGER.id, ADMIN, {"reason": "abuse"})
    case("at the size limit", OK, note, length=limits.ENVELOPE_BYTES)
    case("too large", "ENVELOPE_TOO_LARGE", note, length=limits.ENVELOPE_BYTES + 1)
    case("size before syntax", "ENVELOPE_TOO_LARGE", note, length=limits.ENVELOPE_BYTES + 1, change="{")
    case("not JSON", "MALFORMED_JSON", note, change="{")
    case("a repeated key", "DUPLICATE_KEY", note, change='{"a":1,"a":1}')
    case("too deep to parse", "NESTING_TOO_DEEP", note, change="[" * 300)
    case("not an object", "MALFORMED_ENVELOPE", note, change="[]")
    case("no signature", "MALFORMED_ENVELOPE", note, signatures=[])
    case("not base64", "MALFORMED_ENVELOPE", note, payload="*")
    case("another payload type", "MALFORMED_ENVELOPE", note, payloadType="text/plain")
    case("form before payload type", "MALFORMED_ENVELOPE", note, payloadType="text/plain", payload="*")
    case("payload type before signature", "MALFORMED_ENVELOPE", note, NEW, payloadType="text/plain")
    case("extras on a note", OK, note, x=[None], sig={"y": 1})
    case("an extra out of range", "NUMBER_OUT_OF_RANGE", note, x=2**53)
    case("a keyid out of range", "NUMBER_OUT_OF_RANGE", note, sig={"keyid": 2**53})
    case("signature before extras", "BAD_SIGNATURE", note, NEW, x=2**53)
    case("a keyid on what is permanent", OK, farewell, sig={"keyid": "any"})
    case("an extra on what is permanent", "UNKNOWN_FIELD", farewell, x=1)
    case("an extra in the signature of what is permanent", "UNKNOWN_FIELD", farewell, sig={"y": 1})
    case("range before permanence", "NUMBER_OUT_OF_RANGE", farewell, x=2**53)
    case("an extra on an admin's revocation", OK, ban, ADMIN, x=1)


def statements():
    def case(name, code, top=None, *, key=STRANGER, length=0, **members):
        document = statement("attestation.filed", BEST, STRANGER, {"kind": "reproduced", "body": "b"} | members)
        store(f"statement: {name}", code, signed(document | (top or {}), key, length))

    def other(name, code, type, subject, key, members, top=None, length=0):
        store(f"statement: {name}", code, signed(statement(type, subject, key, members) | (top or {}), key, length))

    for name, code, text in (
        ("not JSON", "MALFORMED_JSON", "{"),
        ("a repeated key", "DUPLICATE_KEY", '{"a":1,"a":1}'),
        ("not an object", "MALFORMED_STATEMENT", "[]"),
    ):
        store(f"statement: {name}", code, signed(text, STRANGER))
    limit, digest, deep = limits.COMMUNITY_PAYLOAD_BYTES, {"sha256": BEST[7:]}, json.loads("[" * 63 + "]" * 63)
    case("no predicate", "MALFORMED_STATEMENT", {"predicate": []})
    case("no key", "MALFORMED_STATEMENT", publicKey=...)
    case("a short key", "MALFORMED_STATEMENT", publicKey="AAAA")
    case("another key's signature", "BAD_SIGNATURE", key=NEW)
    case("signature before _type", "BAD_SIGNATURE", {"_type": "x"}, key=NEW)
    case("another _type", "MALFORMED_STATEMENT", {"_type": "x"})
    case("_type before predicateType", "MALFORMED_STATEMENT", {"_type": "x", "predicateType": "x"})
    case("a predicateType without its prefix", "UNKNOWN_EVENT_TYPE", {"predicateType": "attestation.filed"})
    case("a predicateType that is no text", "UNKNOWN_EVENT_TYPE", {"predicateType": []})
    case("predicateType before subject", "UNKNOWN_EVENT_TYPE", {"predicateType": "x", "subject": []})
    case("two subjects", "MALFORMED_STATEMENT", {"subject": [{"digest": digest}] * 2})
    case("a subject in capitals", "MALFORMED_STATEMENT", {"subject": [{"digest": {"sha256": BEST[7:].upper()}}]})
    case("a short subject", "MALFORMED_STATEMENT", {"subject": [{"digest": {"sha256": BEST[8:]}}]})
    case("subject before size", "MALFORMED_STATEMENT", {"subject": []}, length=limit + 1)
    case("at the size limit", OK, length=limit)
    case("too large", "PAYLOAD_TOO_LARGE", length=limit + 1)
    case("size before extras", "PAYLOAD_TOO_LARGE", {"x": 2**53}, length=limit + 1)
    other("staff may send more", OK, "run.retracted", BEST, ADMIN, {"reason": "r"}, length=limit + 1)
    case("extras on a note", OK, {"x": None, "subject": [{"name": "n", "digest": digest | {"md5": "m"}}]})
    case("an extra out of range", "NUMBER_OUT_OF_RANGE", {"x": -(2**53)})
    case("at the depth limit", OK, {"x": deep})
    case("too deep", "NESTING_TOO_DEEP", {"x": [deep]})
    farewell, own = ("key.revoked", STRANGER.id, STRANGER), {"sha256": STRANGER.id[7:]}
    for name, code, reason, top in (
        ("an extra on what is permanent", "UNKNOWN_FIELD", "retired", {"x": 1}),
        (
            "a named subject on what is permanent",
            "UNKNOWN_FIELD",
            "retired",
            {"subject": [{"name": "n", "digest": own}]},
        ),
        ("two digests on what is permanent", "UNKNOWN_FIELD", "retired", {"subject": [{"digest": own | {"md5": "m"}}]}),
        ("range before permanence", "NUMBER_OUT_OF_RANGE", "retired", {"x": 2**53}),
        ("permanence before null", "UNKNOWN_FIELD", None, {"x": 1}),
    ):
        other(name, code, *farewell, {"reason": reason}, top)
    other(
        "an extra on a withdrawal", "UNKNOWN_FIELD", "attestation.withdrawn", BEST, STRANGER, {"event": NOTE}, {"x": 1}
    )
    case("null", "INVALID_FIELD", author=None)
    case("an integer out of range", "NUMBER_OUT_OF_RANGE", observedNs=2**53)
    case("a whole number with a point", OK, observedNs=100.0)
    case("range before shape", "NUMBER_OUT_OF_RANGE", kind="x", observedNs=2**53)
    case("an unknown member", "UNKNOWN_FIELD", level="verified")
    case("a missing member", "INVALID_FIELD", body=...)
    case("the longest body", OK, body="x" * 2000)
    case("too long a body", "INVALID_FIELD", body="x" * 2001)
    case("a time with an offset", "INVALID_FIELD", issuedAt="2026-01-01T00:00:00+00:00")
    case("shape before issuedAt", "INVALID_FIELD", body="", issuedAt=...)
    case("no issuedAt", "INVALID_FIELD", issuedAt=...)
    case("issuedAt before origin", "INVALID_FIELD", issuedAt=..., origin="x")
    case("no origin", "WRONG_ORIGIN", origin=...)
    case("another origin", "WRONG_ORIGIN", origin="another.example")
    broken = m.WORKLOAD.document | {"kind": "Kernel"}
    ingest("origin before manifest", "WRONG_ORIGIN", m.WORKLOAD, document=broken, origin="x")
    ingest("manifest before its digest", "INVALID_FIELD", m.WORKLOAD, document=broken, subject=NOTHING)
    ingest("another digest", "DIGEST_MISMATCH", run(), subject=NOTHING)
    ingest("digest before authority", "DIGEST_MISMATCH", run(), STOLEN, subject=NOTHING)
    complete("a run of another kind", "WRONG_KIND", m.PROTOCOL)
    complete("an environment of another kind", "WRONG_KIND", environment=m.PROTOCOL)
    complete("the run's kind before the environment's", "WRONG_KIND", m.PROTOCOL, environment=m.PROTOCOL)
    for name, result in (
        ("the run's form before the environment's", broken),
        ("form before kind", m.PROTOCOL.document),
    ):
        members = {"request": OPEN_REQUEST, "run": result, "environment": broken}
        event("rerun.completed", members, name, "INVALID_FIELD", WAITING, SOUTH)


def every_event():
    attest("as event 0", "GENESIS_ONLY", BEST, STRANGER, size=0)
    create("a second time", "GENESIS_ONLY", ADMIN.id)
    create("place before revocation", "GENESIS_ONLY", STOLEN.id, STOLEN)
    attest("by a revoked runner", "KEY_REVOKED", BEST, STOLEN)
    attest("by a revoked community key", "KEY_REVOKED", BEST, AUTHOR)
    retract("revocation before role", "KEY_REVOKED", BEST, STOLEN)
    retract("role before time", "NOT_ALLOWED", BEST, STRANGER, issuedAt=LATER)
    retract("time before the rule", "ISSUED_IN_FUTURE", NOTHING, issuedAt=LATER)
    attest("ten minutes ahead", OK, BEST, STRANGER, issuedAt=moved(NOW, minutes=10))
    attest("further ahead", "ISSUED_IN_FUTURE", BEST, STRANGER, issuedAt=moved(NOW, minutes=10, milliseconds=1))
    attest("long ago", OK, BEST, STRANGER, issuedAt="0001-01-01T00:00:00Z")


def roles():
    after = [grant("a maintainer", OK, MAINTAINER, role="maintainer"), grant("an ingester", OK, INGESTER)]
    after.append(report("to be resolved", OK, BEST, STRANGER))
    signers = {"admin": ADMIN, "maintainer": MAINTAINER, "ingester": INGESTER, "runner": SOUTH, "stranger": STRANGER}
    for role, key in signers.items():

        def only(*allowed, code=OK, role=role):
            return f"by the {role}", code if role in allowed else "NOT_ALLOWED"

        admin, maintainer, anyone = only("admin"), only("admin", "maintainer"), only(*signers)
        ingester = only("admin", "maintainer", "ingester")
        upgrade(*only("admin", code="UNSUPPORTED_POLICY"), key.id, key, after=after, policy="v1000")
        grant(*admin, NEW, key, after=after)
        revoke(*admin, NORTH.id, key, after=after)
        revoke(f"the {role} itself", "LAST_ADMIN" if role == "admin" else OK, key.id, key, after=after)
        ingest(*ingester, m.workload(2), key, after=after)
        check_source(*ingester, BEST, key, after=after)
        attest(*anyone, BEST, key, after=after)
        withdraw(*only(*signers, code="NOT_AUTHOR"), BEST, key, after=after, event=NOTE)
        report(*anyone, BEST, key, after=after)
        resolve(*maintainer, BEST, key, after=after, event=id_of(after[-1]))
        redact(*maintainer, BEST, key, after=after, event=NOTE)
        request(*maintainer, BEST, key, after=after)
        complete(*only("runner"), key=key, after=after)
        retract(*maintainer, BEST, key, after=after)
        supersede(*maintainer, WAITING, key, after=after)
        reinstate(*admin, RETRACTED, key, after=after)


def keyring():
    create("the first event", OK, NEW.id, NEW, size=0)
    create("another subject", "WRONG_SUBJECT", NOTHING, size=0)
    create("subject before log key", "WRONG_SUBJECT", NOTHING, size=0, logKey="x")
    create("another log key", "WRONG_LOG_KEY", ADMIN.id, size=0, logKey="x")
    create("log key before policy", "WRONG_LOG_KEY", ADMIN.id, size=0, logKey="x", policy="v1000")
    create("an unknown policy", "UNSUPPORTED_POLICY", ADMIN.id, size=0, policy="v1000")
    upgrade("subject before policy", "WRONG_SUBJECT", NOTHING, policy="v1000")
    upgrade("to the policy in force", "UNSUPPORTED_POLICY", ADMIN.id, policy="v1")
    identity = b"\x01" + bytes(31)
    grant("no key", "INVALID_KEY", NEW, public="AAAA")
    grant("a key of small order", "INVALID_KEY", NEW, public=to_base64(identity), subject=ed25519.key_id(identity))
    grant("key before subject", "INVALID_KEY", NEW, public=to_base64(identity))
    grant("another subject", "WRONG_SUBJECT", NEW, subject=NOTHING)
    grant("subject before an earlier grant", "WRONG_SUBJECT", NORTH, subject=NOTHING)
    grant("a second role", "ALREADY_GRANTED", NORTH)
    grant("a revoked runner", "ALREADY_GRANTED", STOLEN)
    grant("a revoked community key", "ALREADY_REVOKED", AUTHOR)
    grant("a runner", OK, NEW, role="runner", operator="east", host="e1")
    grant("a runner without a host", "INVALID_FIELD", NEW, role="runner", operator="east")
    grant("an ingester with a host", "INVALID_FIELD", NEW, host="e1")
    deputy = grant("a second admin", OK, DEPUTY, role="admin")
    gone = revoke("one of two admins", OK, ADMIN.id, DEPUTY, after=[deputy])
    revoke("the admin that is left", "LAST_ADMIN", DEPUTY.id, DEPUTY, after=[deputy, gone])
    revoke("the revoked admin, to distrust it", OK, ADMIN.id, DEPUTY, after=[deputy, gone], distrustFrom=3)
    revoke("a key that the log never saw", OK, NOTHING)
    revoke("distrust of oneself", "NOT_ALLOWED", NORTH.id, NORTH, distrustFrom=0)
    revoke("again", "ALREADY_REVOKED", AUTHOR.id)
    revoke("again, now with distrust", OK, AUTHOR.id, distrustFrom=40)
    revoke("again, from the same index", "ALREADY_REVOKED", STOLEN.id, distrustFrom=0)
    revoke("distrust of all results", OK, NORTH.id, distrustFrom=0)
    revoke("distrust from just after a result", OK, NORTH.id, distrustFrom=24)
    first = revoke("distrust from a result", OK, NORTH.id, distrustFrom=23)
    revoke("again, from earlier", OK, NORTH.id, after=[first], distrustFrom=21)
    revoke("again, from later", "ALREADY_REVOKED", NORTH.id, after=[first], distrustFrom=24)


def ingestion():
    ingest("again", "ALREADY_INGESTED", m.PROTOCOL)
    ingest("no protocol", "MISSING_DEPENDENCY", run(protocolDigest=NOTHING))
    ingest("no environment", "MISSING_DEPENDENCY", run(environmentDigest=NOTHING))
    ingest("an environment of another kind", "MISSING_DEPENDENCY", run(environmentDigest=m.PROTOCOL.digest))
    ingest("protocol before environment", "MISSING_DEPENDENCY", run(protocolDigest=NOTHING, environmentDigest=NOTHING))
    ingest("a reproducible run", OK, run(interval=(990, 1010), evidence=m.LOGS))
    ingest("a run with every gap", OK, run(workloadDigest=NOTHING, implementationDigest=NOTHING))
    closed = m.implementation(projectRevision={"version": "1"})
    after = [ingest("an implementation without source", OK, closed)]
    ingest("a run without source", OK, run(implementationDigest=closed.digest, evidence=m.LOGS), after=after)
    ingest("a run that failed", OK, run(status="incorrect_shape"))
    ingest("a run that is no duration", OK, run(None, measurements=m.measured(3.5, "tflops")))
    ingest("a run with its source's figures", OK, run(sourceNative={"source": "board"}))
    ingest("a serving run", OK, m.serving_run())
    ingest("an environment with placeholders", OK, m.environment(architecture="unknown", formFactor="runner:B200"))
    stated = m.environment({"evaluation_stack": "v1", "torch": "2"}, formFactor="SXM", count=1, memoryBytes=8)
    ingest("an environment in full", OK, stated)
    after = [ingest("a run ahead of its workload", OK, run(workloadDigest=m.workload(3).digest))]
    ingest("the awaited workload", OK, m.workload(3), after=after)
    check_source("of no run", "UNKNOWN_RUN", m.PROTOCOL.digest)


def community():
    attest("of no run", "UNKNOWN_RUN", NOTHING, STRANGER)
    attest("of a retracted run", OK, RETRACTED, STRANGER)
    report("of no run", "UNKNOWN_RUN", NOTHING, STRANGER)
    for send, own, foreign in ((withdraw, NOTE, REPORT), (resolve, REPORT, NOTE), (redact, NOTE, OPEN_REQUEST)):
        send("run before event", "UNKNOWN_RUN", NOTHING, event=NOTHING)
        send("of no event", "UNKNOWN_EVENT", BEST, event=NOTHING)
        send("of another type", "WRONG_EVENT", WAITING if send is redact else BEST, event=foreign)
        send("of another run", "WRONG_EVENT", DISPUTED, event=own)
    withdraw("its own", OK, BEST, AUTHOR, size=34, event=WITHDRAWN_NOTE)
    withdraw("again", "ALREADY_WITHDRAWN", BEST, AUTHOR, size=35, event=WITHDRAWN_NOTE)
    withdraw("author before repeat", "NOT_AUTHOR", BEST, STRANGER, event=WITHDRAWN_NOTE)
    (signer,) = (key for key in map(derived_key, range(10)) if key.id == EVENTS[36].signer)
    withdraw("after its redaction", OK, BEST, signer, event=REDACTED_NOTE)
    resolve("again", "ALREADY_RESOLVED", BEST, event=REPORT)
    after = [redact("an open report", OK, BEST, size=39, event=REPORT)]
    resolve("after its redaction", OK, BEST, size=39, after=after, event=REPORT, outcome="dismissed")
    redact("again", "ALREADY_REDACTED", BEST, event=REDACTED_NOTE)
    redact("a withdrawn note", OK, BEST, event=WITHDRAWN_NOTE)


def standing():
    for send in (retract, reinstate):
        send("of no run", "UNKNOWN_RUN", NOTHING)
    retract("again", "ALREADY_RETRACTED", RETRACTED)
    retract("an unranked run", OK, TIMED_OUT)
    retract("a serving run", OK, SERVING)
    retract("a run with its source's figures", OK, NATIVE)
    both = retract("a superseded run", OK, SUPERSEDED)
    supersede("subject before successor", "UNKNOWN_RUN", NOTHING, by=NOTHING)
    supersede("again", "ALREADY_SUPERSEDED", SUPERSEDED)
    supersede("repeat before itself", "ALREADY_SUPERSEDED", SUPERSEDED, by=SUPERSEDED)
    supersede("by itself", "INVALID_FIELD", BEST)
    supersede("itself before standing", "INVALID_FIELD", RETRACTED, by=RETRACTED)
    supersede("by no run", "UNKNOWN_RUN", BEST, by=m.PROTOCOL.digest)
    supersede("by a retracted run", "RUN_NOT_STANDING", BEST, by=RETRACTED)
    supersede("by a superseded run", "RUN_NOT_STANDING", BEST, by=SUPERSEDED)
    reinstate("a standing run", "ALREADY_STANDING", BEST)
    reinstate("a retracted and superseded run", OK, SUPERSEDED, after=[both])


def requests():
    request("of no run", "UNKNOWN_RUN", NOTHING)
    request("of a serving run", "NOT_RERUNNABLE", SERVING)
    request("of a run that failed", "NOT_RERUNNABLE", TIMED_OUT)
    request("status before standing", "NOT_RERUNNABLE", TIMED_OUT, after=["run.retracted: an unranked run"])
    request("of a superseded run", "RUN_NOT_STANDING", SUPERSEDED)
    request("standing before runner", "RUN_NOT_STANDING", RETRACTED, runner=NOTHING)
    request("for an unknown key", "NOT_A_RUNNER", BEST, runner=NOTHING)
    request("for an admin", "NOT_A_RUNNER", BEST, runner=ADMIN.id)
    request("role before revocation", "NOT_A_RUNNER", BEST, runner=AUTHOR.id)
    request("for a revoked runner", "RUNNER_REVOKED", BEST, runner=STOLEN.id)
    request("revocation before expiry", "RUNNER_REVOKED", BEST, runner=STOLEN.id, expiresAt=NOW)
    request("expiring now", "ALREADY_EXPIRED", BEST, expiresAt=NOW)
    request("expiring at once", OK, BEST, expiresAt=moved(NOW, milliseconds=1))
    request("expiry before tolerance", "ALREADY_EXPIRED", DISPUTED, expiresAt=NOW, tolerance=0.1)
    request("wider after a divergence", "TOLERANCE_WIDENED", DISPUTED, tolerance=0.051)
    request("as wide after a divergence", OK, DISPUTED)
    request("the widest", OK, BEST, tolerance=0.25)
    request("too wide", "INVALID_FIELD", BEST, tolerance=0.2501)
    request("no tolerance", "INVALID_FIELD", BEST, tolerance=0)


def results():
    expiry, elsewhere = EVENTS[30].predicate.expires_at, m.environment(product="H100")
    complete("run before request", "UNKNOWN_RUN", subject=NOTHING)
    complete("no request", "UNKNOWN_REQUEST", request=NOTHING)
    complete("another run's request", "UNKNOWN_REQUEST", subject=BEST)
    complete("another runner's request", "WRONG_RUNNER", key=NORTH)
    complete("runner before repeat", "WRONG_RUNNER", request=ANSWERED_REQUEST)
    complete("again", "ALREADY_COMPLETED", key=NORTH, request=ANSWERED_REQUEST)
    complete("repeat before expiry", "ALREADY_COMPLETED", key=NORTH, request=ANSWERED_REQUEST, time=LATER)
    complete("just in time", OK, time=moved(expiry, milliseconds=-1))
    complete("too late", "REQUEST_EXPIRED", time=expiry)
    complete("expiry before experiment", "REQUEST_EXPIRED", run(workloadDigest=NOTHING), time=LATER)
    members = ["implementationDigest", "workloadDigest", "protocolDigest", "environmentDigest"]
    for place, member in enumerate(members):
        complete(f"{member} before those after it", "RESULT_MISMATCH", run(**dict.fromkeys(members[place:], NOTHING)))
    original, earlier = EVENTS[3].manifests[0], EVENTS[17].manifests[0]
    complete("the original", "RESULT_REUSED", original)
    complete("an earlier result", "RESULT_REUSED", earlier)
    complete("experiment before reuse", "RESULT_MISMATCH", original, environment=elsewhere)
    complete("reuse before samples", "RESULT_REUSED", original, samplesNs=[1])
    timed = run(timing={"primaryStatistic": "median", "latencyNs": {"median": 1000, "mean": 1010}})
    complete("samples within 1 ns", OK, timed, samplesNs=[990, 1001, 1042])
    complete("samples with another median", "SAMPLES_DISAGREE", timed, samplesNs=[990, 1002, 1038])
    complete("samples with another mean", "SAMPLES_DISAGREE", timed, samplesNs=[990, 1000, 1043.1])
    in_microseconds = run(None, measurements=m.measured(1, "us", "mean"))
    complete("samples against a measurement", "SAMPLES_DISAGREE", in_microseconds, samplesNs=[1002])
    for value in (952, 953, 1053, 1054):  # 1,003 ns and 5% either way
        complete(f"{value} ns", OK, run(value))
    complete("another metric", OK, in_microseconds)
    complete("failure before metric", OK, run(None, status="timeout"))
    complete("incomplete", OK, run(status="incomplete_evidence"))
    moved_result = run(status="incomplete_evidence", environmentDigest=elsewhere.digest)
    complete("platform before status", OK, moved_result, environment=elsewhere)
    complete("standing before platform", OK, moved_result, environment=elsewhere, size=43)
    asked = request("for a runner that confirmed", OK, BEST)
    complete("against its own confirmation", OK, run(2000), NORTH, subject=BEST, request=id_of(asked), after=[asked])
    asked = request("in exact decimals", OK, NATIVE, tolerance=0.1)
    edge = run(None, measurements=m.measured(1.375e-7))
    complete("at the edge, in exact decimals", OK, edge, NORTH, subject=NATIVE, request=id_of(asked), after=[asked])
    for operator, host in (("north", "other"), ("other", "n1")):
        granted = grant(f"{operator} on {host}", OK, NEW, role="runner", operator=operator, host=host)
        asked = request(f"for {operator} on {host}", OK, WAITING, runner=NEW.id, after=[granted])
        complete(f"by {operator} on {host}", OK, key=NEW, request=id_of(asked), after=[granted, asked])


if __name__ == "__main__":
    assert not hasattr(policy, "in_force"), "this is not release 1.0"
    for write in (
        envelopes,
        statements,
        every_event,
        roles,
        keyring,
        ingestion,
        community,
        standing,
        requests,
        results,
    ):
        write()
    CASES_FILE.write_text("".join(json.dumps(case, separators=(",", ":")) + "\n" for case in CASES.values()))
    DIGESTS_FILE.write_text(json.dumps(state_digests(), indent=1) + "\n")
