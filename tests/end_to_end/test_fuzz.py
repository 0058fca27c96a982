"""Whatever it is fed, the server never answers 5xx."""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keys.dsse import Envelope
from keys.ed25519 import PrivateKey
from keys.encoding import to_base64
from ledger.errors import Refusal
from ledger.events import predicates as p
from ledger.events.statement import PAYLOAD_TYPE, open_envelope
from tests.support import manifests as m
from tests.support.desk import ORIGIN, encoded
from tests.support.fuzzing import altered


@pytest.fixture(scope="module")
def busy(served):
    served.subject, served.key = served.run(), served.runner()
    served.rerun(served.subject, served.key), served.report(served.subject)
    served.note = served.attest(served.subject, served.admin)
    return served


def honest_statement(busy, kind):
    """One of six kinds of statement that the ledger would admit, with its subject and its signer."""
    run, new_key, fresh = busy.subject, PrivateKey.generate(), m.run(None, measurements=m.measured(1.5))
    predicate, subject, key = [
        lambda: (
            p.AttestationFiled(kind="reproduced", body="b", observed_ns=1, evidence_url="https://a.example"),
            run,
            None,
        ),
        lambda: (
            p.ManifestIngested(manifest=fresh.document, source=p.Source(slug="s", external_id="e")),
            fresh.digest,
            None,
        ),
        lambda: (
            p.KeyGranted(key=to_base64(new_key.public), role="runner", name="n", operator="o", host="h"),
            new_key.id,
            None,
        ),
        lambda: (p.KeyRevoked(reason="abuse", distrust_from=1), new_key.id, None),
        lambda: (p.RerunRequested(runner=busy.key.id, tolerance=0.05, expires_at="2999-01-01T00:00:00Z"), run, None),
        lambda: (busy.result(run, busy.request(run, busy.key), samples=[1000]), run, busy.key),
    ][kind]()
    return json.loads(busy.sign(predicate, subject, key).payload), subject, key or busy.admin


def test_envelopes_and_validly_signed_nonsense(busy):
    for kind in range(6):
        statement, _, key = honest_statement(busy, kind)
        envelope = Envelope.sign(PAYLOAD_TYPE, json.dumps(statement).encode(), key)
        assert busy.http.post("/v1/events", content=encoded(envelope)).status_code == 201
    statuses = set()

    @settings(max_examples=400)
    @given(st.data())
    def check(data):
        statement, subject, key = honest_statement(busy, data.draw(st.integers(0, 5)))
        envelope = Envelope.sign(PAYLOAD_TYPE, json.dumps(altered(data, statement)).encode(), key)
        with suppress(Refusal):
            opened = open_envelope(json.dumps(altered(data, envelope.to_json())).encode(), ORIGIN)
            assert opened.payload == envelope.payload
        response = busy.http.post("/v1/events", content=encoded(envelope))
        assert response.status_code < 500, response.text
        statuses.add(response.status_code)
        for path in ("", "/history", "/reruns") if response.is_success else ():
            assert busy.http.get(f"/v1/runs/{subject}{path}").status_code < 500

    check()
    assert {201, 400, 422} <= statuses, "some nonsense is admitted, so the views were read with it in the log"


def test_the_api_keeps_to_its_openapi_document(busy, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    # Run routes get a real digest, so that successful answers are checked too.
    (tmp_path / "schemathesis.toml").write_text(f'[parameters]\n"path.digest" = "{busy.subject}"\n')
    command = [Path(sys.executable).parent / "schemathesis", "run", f"{busy.url}/openapi.json", "--checks", checks]
    options = ["--seed", "1", "--max-examples", "12", "--phases", "coverage,fuzzing", "--generation-database", "none"]
    done = subprocess.run(
        [*command, *options, "--suppress-health-check", "all"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-6000:]
