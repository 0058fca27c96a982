"""Each bound at its limit and one past it, with the process under a memory cap."""

import json
import re
import resource
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

import httpx
import pytest
import zstandard

from keys.dsse import Envelope
from keys.ed25519 import PrivateKey
from keys.note import VerifierKey
from ledger import limits
from ledger.canonical import canonical_json
from ledger.events import predicates as p
from ledger.events.statement import PAYLOAD_TYPE
from ledger.limits import MIB
from testbed.serving import KILEDGER, peak_memory, process_tree
from tests.support import manifests as m
from tests.support.desk import ORIGIN, encoded
from tests.support.servers import Server

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
NOTE = p.AttestationFiled(kind="reproduced", body="b")


@pytest.fixture(scope="module")
def capped(served):
    workers = process_tree(served.server.process.pid)
    for pid in workers:
        resource.prlimit(pid, resource.RLIMIT_DATA, (1024 * MIB,) * 2)
    served.subject = served.run()
    yield served
    assert max(map(peak_memory, workers)) < 512 * MIB


def assert_edge(desk, build, limit, code, path="/v1/events"):
    size = desk.size
    past = desk.http.post(path, content=build(limit + 1))
    assert (past.status_code, past.json()["code"], desk.size) == (413, code, size)
    assert past.elapsed.total_seconds() < 5
    assert desk.http.post(path, content=build(limit)).is_success
    assert desk.size > size


def resigned(desk, change):
    return encoded(Envelope.sign(PAYLOAD_TYPE, change(desk.sign(NOTE, desk.subject).payload), desk.admin))


def test_a_community_payload(capped):
    assert_edge(
        capped,
        lambda size: resigned(capped, lambda payload: payload.ljust(size)),
        limits.COMMUNITY_PAYLOAD_BYTES,
        "PAYLOAD_TOO_LARGE",
    )


def test_nesting(capped):
    def nested(depth):
        return resigned(capped, lambda payload: b'{"x":%b,%b' % (b"[" * (depth - 1) + b"]" * (depth - 1), payload[1:]))

    assert_edge(capped, nested, limits.NESTING, "NESTING_TOO_DEEP")
    for path in ("/v1/events", "/v1/events/batch"):
        assert capped.http.post(path, content=b"[" * MIB).json()["code"] == "NESTING_TOO_DEEP"


def test_a_manifest(capped):
    def ingestion(size):
        document = m.workload().document
        document["spec"]["axes"]["a"] = 1
        document["spec"]["axes"] = {"tokens": 1, "a" * (1 + size - len(canonical_json(document))): 1}
        digest = m.sha256_name(canonical_json({name: document[name] for name in ("apiVersion", "kind", "spec")}))
        return encoded(capped.sign(p.ManifestIngested(manifest=document), digest))

    assert_edge(capped, ingestion, limits.MANIFEST_BYTES, "MANIFEST_TOO_LARGE")


@pytest.mark.parametrize(
    "send",
    [bytes, lambda body: (body[start : start + 65536] for start in range(0, len(body), 65536))],
    ids=["whole", "chunked"],
)
def test_an_envelope_and_a_batch(capped, send):
    def note():
        return encoded(capped.sign(NOTE, capped.subject))

    assert_edge(capped, lambda size: send(note().ljust(size)), limits.ENVELOPE_BYTES, "ENVELOPE_TOO_LARGE")
    batch = {"code": "BATCH_TOO_LARGE", "path": "/v1/events/batch"}
    assert_edge(capped, lambda size: send((b"[%b]" % note()).ljust(size)), limits.BATCH_BYTES, **batch)
    assert_edge(
        capped, lambda count: send(b"[%b]" % b",".join(note() for _ in range(count))), limits.BATCH_EVENTS, **batch
    )


def test_a_batch_of_millions_of_tiny_items_or_one_huge_one(capped):
    assert (
        capped.http.post("/v1/events/batch", content=b"[%b0]" % (b"0," * 15_000_000)).json()["code"]
        == "BATCH_TOO_LARGE"
    )
    (item,) = capped.http.post("/v1/events/batch", content=b"[[%b0]]" % (b"0," * 15_000_000)).json()["items"]
    assert item["problem"]["code"] == "ENVELOPE_TOO_LARGE"


def test_bodies_made_to_be_slow_or_large_to_explain(capped):
    for path, body in (
        ("/v1/manifest-lookups", json.dumps({"digests": "1," + "1" * 1_000_000 + "\n"})),
        ("/v1/manifest-lookups", json.dumps({"a` - at `$.x[...]": 1, "x": {}})),
        ("/v1/manifest-lookups", json.dumps({" - at `$" * 100_000: 1})),
        ("/v1/events/batch", '["\\u0041' + "\\\\" * 15_000_000 + '"'),
        ("/v1/events/batch", '["' + "\\ud800" * 5_000_000 + '"]'),
    ):
        assert capped.http.post(path, content=body, timeout=10).is_client_error


def test_unfinished_bodies_cannot_crowd_out_a_large_result(capped):
    runner = capped.runner()
    result = capped.result(capped.subject, capped.request(capped.subject, runner), samples=[1000] * 50_000)
    begun = set()
    with ExitStack() as stack:
        for path, size, count in (("/v1/events/batch", 30 * MIB, 3), ("/v1/events", 2 * MIB - 9, 40)):
            for _ in range(count):
                slow = stack.enter_context(socket.create_connection(("127.0.0.1", capped.server.port)))
                with suppress(ConnectionError):
                    slow.sendall(
                        f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {size + 1}\r\n\r\n".encode() + b" " * size
                    )
                    begun.add(path)
        assert len(begun) == 2, "the server took in unfinished bodies of both kinds"
        assert (
            capped.http.post("/v1/events", content=encoded(capped.sign(result, capped.subject, runner))).status_code
            == 201
        )


def test_a_stalled_body_is_dropped_and_holds_up_nobody(capped):
    with socket.create_connection(("127.0.0.1", capped.server.port), timeout=30) as slow:
        slow.sendall(b"POST /v1/events HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n")
        assert capped.http.post("/v1/events", content=encoded(capped.sign(NOTE, capped.subject))).status_code == 201
        assert b"BODY_TOO_SLOW" in slow.recv(4096) + slow.recv(4096)


def test_long_reads_do_not_stall_writers(capped):
    capped.append(*(capped.sign(NOTE, capped.subject) for _ in range(3000)))
    paths = [
        "/v1/export",
        f"/v1/runs/{capped.subject}/dossier",
        f"/v1/runs/{capped.subject}/history?limit=1000&at={capped.size}",
    ]
    readers = [socket.create_connection(("127.0.0.1", capped.server.port)) for _ in range(9)]
    with capped.node.reading(snapshot=True):
        for reader, path in zip(readers, paths * 3, strict=True):
            reader.sendall(f"GET {path} HTTP/1.1\r\nHost: x\r\n\r\n".encode())  # and never read the answer
        for _ in range(5):
            assert (
                capped.http.post(
                    "/v1/events", content=encoded(capped.sign(NOTE, capped.subject)), timeout=8
                ).status_code
                == 201
            )
    for reader in readers:
        reader.close()


def zstd_of(piece, times):
    compressor = zstandard.ZstdCompressor().compressobj()
    return b"".join([*(compressor.compress(piece) for _ in range(times)), compressor.flush()])


ALIASES = "apiVersion: x\na0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]\n" for level in range(1, 12)
)
BOMBS = {
    "aliases": ("digest", lambda: ALIASES.encode(), "YAML_ALIAS_BOMB"),
    "an alias of itself": ("digest", lambda: b"apiVersion: &a [*a]", "NESTING_TOO_DEEP"),
    "deep YAML": ("digest", lambda: b"apiVersion: " + b"[" * 100_000, "NESTING_TOO_DEEP"),
    "deep JSON": ("digest", lambda: b'{"spec":' + b"[" * 100_000, "NESTING_TOO_DEEP"),
    "zstd of spaces": ("digest", lambda: zstd_of(b" " * MIB, 2000), "DECOMPRESSION_BOMB"),
    "zstd of rows": ("digest", lambda: zstd_of(b'{"table":"t","row":{}}\n' * 50_000, 1000), "DECOMPRESSION_BOMB"),
    "zstd of one line": ("audit", lambda: zstd_of(b"x" * MIB, 2000), "DECOMPRESSION_BOMB|LINE_TOO_LONG"),
    "zstd of empty lines": ("audit", lambda: zstd_of(b"\n" * MIB, 2000), "DECOMPRESSION_BOMB"),
    "a large document": ("digest", lambda: b"x" * (limits.DOCUMENT_BYTES + 1), "FILE_TOO_LARGE"),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_hostile_file_is_refused_quickly_and_by_name(tmp_path, bomb):
    command, build, code = BOMBS[bomb]
    (tmp_path / "file").write_bytes(build())
    key = ["--log-key", str(VerifierKey(ORIGIN, PrivateKey.generate().public))] * (command == "audit")
    capped_run = ["prlimit", f"--data={256 * MIB}", "--cpu=30", *KILEDGER, command, tmp_path / "file", *key]
    done = subprocess.run(capped_run, capture_output=True, text=True)
    assert done.returncode == 1 and re.search(code, done.stderr), done.stderr


def test_the_real_limits_hold_across_nodes_and_only_proxies_may_forward(desk):
    run, key = desk.run(), PrivateKey.generate()
    with (
        Server(desk.home.folder, desk.home.database_url) as direct,
        Server(desk.home.folder, desk.home.database_url, "--trusted-proxy", "127.0.0.0/8") as proxied,
    ):

        def accepted(server, count, forwarded):
            batch = [desk.sign(NOTE, run, key).to_json() for _ in range(count)]
            reply = httpx.post(
                f"{server.url}/v1/events/batch", json=batch, headers={"X-Forwarded-For": forwarded}, timeout=60
            )
            return [item["status"] for item in reply.json()["items"]].count(201)

        assert accepted(direct, 601, "192.0.2.1") == 600
        assert accepted(direct, 1, "192.0.2.2") == 0
        assert accepted(proxied, 401, "192.0.2.2") == 400
        refused = httpx.post(
            f"{proxied.url}/v1/events",
            content=encoded(desk.sign(NOTE, run, key)),
            headers={"X-Forwarded-For": "192.0.2.3"},
        )
        assert refused.status_code == 429 and 86_000 < int(refused.headers["retry-after"]) <= 86_400


def test_metrics_add_up_over_workers(sqlite_desk):
    run = sqlite_desk.run()
    with Server(sqlite_desk.home.folder, None, "--workers", "3") as server:
        for _ in range(30):  # a new connection each time, so that they spread
            httpx.post(f"{server.url}/v1/events", content=encoded(sqlite_desk.sign(NOTE, run)))
        httpx.post(f"{server.url}/v1/events", content=b"{")
        for _ in range(5):
            lines = httpx.get(f"{server.url}/metrics").text.splitlines()
            assert 'kiledger_events_appended_total{type="attestation.filed"} 30.0' in lines
            assert 'kiledger_http_requests_total{method="POST",route="/v1/events",status="201"} 30.0' in lines
            assert 'kiledger_events_refused_total{code="MALFORMED_JSON"} 1.0' in lines
            assert f"kiledger_log_size {sqlite_desk.size}.0" in lines
