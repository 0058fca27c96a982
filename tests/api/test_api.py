"""The HTTP contract, over a real socket."""

import base64
import json
import re

import jsonschema
import msgspec
import pytest
import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from securesystemslib.dsse import Envelope as TheirEnvelope
from securesystemslib.signer import CryptoSigner

from keys.dsse import Envelope
from keys.ed25519 import PrivateKey
from ledger.events import predicates as p
from ledger.events.statement import PAYLOAD_TYPE
from ledger.tlog.receipt import Receipt, verify_receipt
from tests.support import manifests as m
from tests.support.desk import encoded

KEY = PrivateKey.generate()


@pytest.fixture(scope="module")
def run(served):
    return served.run()


def statement(served, run, predicate=None, key=KEY, **members):
    found = json.loads(served.sign(predicate or p.AttestationFiled(kind="reproduced", body="BODY"), run, key).payload)
    found["predicate"] |= members
    return found


def signed(document, key=KEY):
    payload = document if isinstance(document, bytes) else json.dumps(document).encode()
    return Envelope.sign(PAYLOAD_TYPE, payload, key).to_json()


def assert_refused(served, body, status, code, where=""):
    before = served.dump()
    response = served.http.post("/v1/events", content=body if isinstance(body, bytes) else json.dumps(body))
    found = response.json()
    assert (response.status_code, found["status"], found["code"]) == (status, status, code), found
    assert response.headers["content-type"] == "application/problem+json"
    assert where in found["where"]
    assert served.dump() == before


def test_an_event_is_stored_byte_for_byte_and_a_repeat_in_another_spelling_is_the_same(served, run):
    document = statement(served, run, observedNs=100.0, body="~~~???>>> \0 é")
    document["subject"][0]["name"] = document["note"] = "ignored"
    payload = json.dumps(document, indent=3).encode()
    envelope = signed(payload)
    first = served.http.post("/v1/events", json=envelope)
    respelt = envelope | {"payload": base64.urlsafe_b64encode(payload).decode().rstrip("="), "extra": [None]}
    respelt["signatures"][0]["keyid"] = served.admin.id
    again = served.http.post("/v1/events", json=respelt)
    assert (first.status_code, again.status_code, again.json()["index"]) == (201, 200, first.json()["index"])
    stored = served.http.get(f"/v1/events/{first.json()['event']}").json()
    assert base64.b64decode(stored["payload"]) == payload
    leaf, _ = verify_receipt(msgspec.convert(stored["receipt"], Receipt), served.log_key)
    assert (leaf.event, leaf.signer, leaf.subject) == (m.sha256_name(payload), KEY.id, run)
    assert base64.b64decode(stored["leaf"]) == rfc8785.dumps(json.loads(base64.b64decode(stored["leaf"])))
    assert served.http.get(f"/v1/runs/{run}/attestations").json()["items"][-1]["body"] == "~~~???>>> \0 é"


def test_the_shortcut_for_one_event_answers_as_the_routed_handler_does(served, run):
    def answer(path, body):
        response = served.http.post(path, json=body, headers={"X-Request-Id": "same"})
        return response.status_code, response.content, {**response.headers, "date": None}

    known = signed(statement(served, run))
    assert answer("/v1/events/", known)[0] == 201  # with the slash it takes Litestar's router
    for body in (known, {}, signed(statement(served, run, body=""))):
        assert answer("/v1/events", body) == answer("/v1/events/", body)


def test_the_shortcut_for_a_run_view_answers_as_the_routed_handler_does(served, run):
    def answer(path):
        response = served.http.get(path, headers={"X-Request-Id": "same"})
        return response.status_code, response.content, {**response.headers, "date": None}

    for digest, status in ((run, 200), ("sha256:" + "0" * 64, 404)):
        assert answer(f"/v1/runs/{digest}") == answer(f"/v1/runs/{digest}/")
        assert answer(f"/v1/runs/{digest}")[0] == status
    assert served.http.get(f"/v1/runs/{run}", params={"at": 1}).status_code == 404
    series = set(re.findall(r'route="(/v1/runs/[^/"]*)"', served.http.get("/metrics").text))
    assert series == {"/v1/runs/{digest}"}


def test_an_envelope_signed_by_securesystemslib_is_accepted(served, run):
    envelope = TheirEnvelope(json.dumps(statement(served, run)).encode(), PAYLOAD_TYPE, {})
    envelope.sign(CryptoSigner(Ed25519PrivateKey.from_private_bytes(KEY.seed)))
    assert served.http.post("/v1/events", json=envelope.to_dict()).status_code == 201


def test_malformed_and_badly_signed_envelopes(served, run):
    good, document = signed(statement(served, run)), statement(served, run)
    text = json.dumps(document).encode()
    identity = base64.b64encode(b"\x01" + bytes(31)).decode()
    forged = signed(statement(served, run, publicKey=identity)) | {
        "signatures": [{"sig": base64.b64encode(b"\x01" + bytes(63)).decode()}]
    }
    for body, code in (
        (b"", "MALFORMED_JSON"),
        (b"[]", "MALFORMED_ENVELOPE"),
        (good | {"payloadType": "text/plain"}, "MALFORMED_ENVELOPE"),
        (good | {"signatures": good["signatures"] * 2}, "MALFORMED_ENVELOPE"),
        (good | {"payload": "*" + good["payload"]}, "MALFORMED_ENVELOPE"),
        (signed(document, PrivateKey.generate()), "BAD_SIGNATURE"),
        (forged, "BAD_SIGNATURE"),
        (signed(text.replace(b'"body"', b'"body": "x", "body"')), "DUPLICATE_KEY"),
        (signed(text.replace(b"BODY", rb"\ud800")), "MALFORMED_JSON"),
        (signed(document | {"_type": "other"}), "MALFORMED_STATEMENT"),
        (signed(document | {"subject": document["subject"] * 2}), "MALFORMED_STATEMENT"),
    ):
        assert_refused(served, body, 400, code)
    for honest in (good, signed(document)):
        assert served.http.post("/v1/events", json=honest).status_code == 201


def test_invalid_predicates_are_refused_by_field(served, run):
    assert served.http.post("/v1/events", json=signed(statement(served, run))).status_code == 201
    for members, code in (
        ({"origin": "another.example"}, "WRONG_ORIGIN"),
        ({"level": "verified"}, "UNKNOWN_FIELD"),
        ({"body": ""}, "INVALID_FIELD"),
        ({"body": "x" * 2001}, "INVALID_FIELD"),
        ({"observedNs": "7"}, "INVALID_FIELD"),
        ({"observedNs": 0}, "INVALID_FIELD"),
        ({"observedNs": 2**53}, "NUMBER_OUT_OF_RANGE"),
        ({"evidenceUrl": "javascript:alert(1)"}, "INVALID_FIELD"),
        ({"issuedAt": "yesterday"}, "INVALID_FIELD"),
        ({"nonce": "a" * 65}, "INVALID_FIELD"),
    ):
        assert_refused(served, signed(statement(served, run, **members)), 422, code, f"predicate.{next(iter(members))}")
    assert_refused(served, signed(statement(served, run) | {"predicateType": "x"}), 422, "UNKNOWN_EVENT_TYPE")


def test_each_kind_of_refusal_has_its_status(served, run):
    assert_refused(served, signed(statement(served, run, p.RunRetracted(reason="r"))), 403, "NOT_ALLOWED")
    assert_refused(served, signed(statement(served, m.fake_digest("none"))), 404, "UNKNOWN_RUN")
    assert_refused(
        served,
        encoded(served.sign(p.ManifestIngested(manifest=m.PROTOCOL.document), m.PROTOCOL.digest)),
        409,
        "ALREADY_INGESTED",
    )


def test_strangers_cannot_store_what_cannot_be_erased(served, run):
    key = PrivateKey.generate()
    withdrawal = p.AttestationWithdrawn(event=served.attest(run, key).event)
    for document in (
        statement(served, run, withdrawal, key),
        statement(served, key.id, p.KeyRevoked(reason="retired"), key),
    ):
        subject = document["subject"][0]
        for extra in (
            {"x": "text"},
            {"subject": [subject | {"name": "text"}]},
            {"subject": [{"digest": subject["digest"] | {"md5": "text"}}]},
        ):
            assert_refused(served, signed(document | extra, key), 422, "UNKNOWN_FIELD")
        assert_refused(served, signed(document, key) | {"x": "text"}, 422, "UNKNOWN_FIELD")
        assert served.http.post("/v1/events", json=signed(document, key)).status_code == 201


def test_one_bad_event_spoils_no_neighbour(served, run):
    good = [json.dumps(signed(statement(served, run))) for _ in range(2)]
    text = json.dumps(statement(served, run, observedNs=12345)).encode()
    titled = m.run(title="NUL \0 in a title", sourceNative={"source": "s", "externalId": "\0"})
    bad = [signed(text.replace(b"12345", number)) for number in (b"1e999", b"9" * 5000)]
    items = [good[0], *map(json.dumps, bad), r'{"payload": "\ud800"}', "7", good[0], good[1]]
    items.append(encoded(served.sign(p.ManifestIngested(manifest=titled.document), titled.digest)).decode())
    reply = served.http.post("/v1/events/batch", content=f"[{','.join(items)}]")
    assert reply.status_code == 200
    assert [item["status"] for item in reply.json()["items"]] == [201, 422, 400, 400, 400, 200, 201, 201]
    assert all(("receipt" in item) != ("problem" in item) for item in reply.json()["items"])
    assert served.http.get(f"/v1/runs/{titled.digest}").json()["identity"]["title"] == "NUL \0 in a title"


def test_lists_page_to_their_end(served):
    runs = [served.run(value, workloadDigest=m.fake_digest("paged")) for value in range(1, 6)]
    for each in runs:
        served.attest(runs[0]), served.report(each), served.request(runs[0], served.runner())
    cohort, first = served.view(runs[0]).cohort.id, f"/v1/runs/{runs[0]}"
    for path in (
        "/v1/events",
        "/v1/runs",
        "/v1/keys",
        "/v1/reruns",
        "/v1/reports",
        f"/v1/cohorts/{cohort}",
        f"{first}/history",
        f"{first}/attestations",
        f"{first}/reruns",
    ):
        whole, paged, query = served.http.get(path, params={"limit": 1000}).json(), [], {"limit": 2}
        while True:
            page = served.http.get(path, params=query).json()
            paged += page["items"]
            if page["next"] is None:
                break
            query["cursor"] = page["next"]
        assert len(paged) >= 5 and paged == whole["items"], path


def test_names_and_parameters(served, run):
    for name in (run, run[7:], run[:15], run[7:15].upper()):
        assert served.http.get(f"/v1/runs/{name}").json()["digest"] == run
    assert served.http.get(f"/v1/manifests/{m.PROTOCOL.digest[7:15]}").json() == m.PROTOCOL.document
    for path, status, code in (
        (f"/v1/runs/{run[7:14]}", 422, "BAD_DIGEST"),
        ("/v1/runs/00000000", 404, "UNKNOWN_RUN"),
        (f"/v1/runs/{run}?at=1", 404, "UNKNOWN_RUN"),
        (f"/v1/runs/{run}/history?at=1", 404, "UNKNOWN_RUN"),
        (f"/v1/runs/{run}?at=99999", 422, "BAD_LOG_SIZE"),
        ("/v1/runs?limit=1001", 422, "INVALID_PARAMETER"),
        ("/v1/runs?level=great", 422, "INVALID_PARAMETER"),
        ("/v1/runs?cursor=%00", 422, "BAD_CURSOR"),
        ("/v1/nothing", 404, "NOT_FOUND"),
        ("/v1/events/batch/x/y", 404, "NOT_FOUND"),
    ):
        response = served.http.get(path)
        assert (response.status_code, response.json()["code"]) == (status, code), path
    assert served.http.get("/v1/runs?q=%00a&source=%00&hardware=%00&externalId=%00").json()["items"] == []
    assert served.http.delete("/v1/events").json()["code"] == "METHOD_NOT_ALLOWED"
    head = served.http.head("/v1/ledger")
    assert (head.status_code, head.content) == (200, b"")


def test_openapi_describes_every_body(served):
    described = served.http.get("/openapi.json")
    document = described.json()
    assert {"/v1/events", "/v1/runs"} <= document["paths"].keys()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            assert (method in ("post", "put")) == ("requestBody" in operation), path
            for response in operation["responses"].values():
                assert all(content.get("schema") for content in response["content"].values()), path
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', described.text)) <= set(document["components"]["schemas"])
    example = statement(served, m.PROTOCOL.digest, p.ManifestIngested(manifest=m.PROTOCOL.document))
    validator = jsonschema.Draft202012Validator({"$ref": "#/components/schemas/Statement", **document})
    assert validator.is_valid(example)
    assert not validator.is_valid(example | {"predicate": {}})


def test_logs_are_json_with_request_ids_and_no_note_text(served, run):
    body = signed(statement(served, run, body="private words", kind="private words"))
    response = served.http.post("/v1/events", json=body, headers={"X-Request-Id": "trace-7"})
    generated = served.http.get("/v1/runs?q=private+words").headers["x-request-id"]
    served.http.get("/healthz")
    lines = {
        line.get("request_id"): line
        for line in (json.loads(text) for text in served.server.output().splitlines() if text.startswith("{"))
    }
    assert response.headers["x-request-id"] == "trace-7"
    assert (lines["trace-7"]["status"], lines["trace-7"]["code"], lines[generated]["route"]) == (
        422,
        "INVALID_FIELD",
        "/v1/runs",
    )
    assert "private" not in served.server.output()
