"""Whatever they are fed, our parsers answer or raise a located error, and the server never answers 5xx."""

import copy
import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keys.dsse import Envelope
from keys.ed25519 import PrivateKey
from keys.encoding import to_base64
from keys.errors import FormatError, SignatureError
from keys.note import VerifierKey, open_note
from kiledger.readers.reader import read_manifests
from ledger.errors import LedgerError, Refusal
from ledger.events import predicates as p
from ledger.events.statement import PAYLOAD_TYPE, open_envelope
from ledger.files.source import InputFile
from ledger.tlog.receipt import verify_receipt
from projections.verify.dossier import parse_dossier, verify_dossier
from tests.support import manifests as m
from tests.support.desk import ORIGIN, encoded
from tests.support.forgery import Forgery
from tests.support.shared import EXAMPLES

BUNDLE = (EXAMPLES / "sol-7003.json").read_text()
PAGE = f"Run 01a0352a\n\nIdentity\n\nsha256:afae1abe24862f0e…\n\nCanonical manifest\n\n{BUNDLE}\nPublished 2026-08-24"
YAML = """# note
apiVersion: kernelindex.dev/v1alpha1
kind: SoftwareProject
metadata: &m {name: a}
spec:
  <<: *m
  packages:
    - {ecosystem: x, name: '1'}
"""
ODD_TEXT = [
    "",
    "\0",
    "\ud800",
    "sha256:" + "0" * 64,
    "9999-12-31T23:59:59.999999999Z",
    "0001-01-01T00:00:00Z",
    "1 s",
    "9" * 400 + " s",
]
ODD_NUMBERS = [0, -1, 0.5, 5e-324, 1e308, -1e308, 2**53 - 1, 2**53, 10**30, float("nan")]
values = st.recursive(
    st.sampled_from([None, True, *ODD_TEXT, *ODD_NUMBERS]) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)
fragments = st.binary(max_size=3) | st.sampled_from(
    [b"\n", b"{", b"[", b'"', b"\\u", b": ", b"*m", b"!!", b"%", b"---\n", b"1e999", b"\xe2\x80\xa8"]
)


def spliced(data, original):
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(original)))
        original = (
            original[:start] + data.draw(fragments) + original[start + data.draw(st.sampled_from([0, 1, 9, 999])) :]
        )
    return original


def slots(container):
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        yield container, key
        if isinstance(value, dict | list):
            yield from slots(value)


def altered(data, document):
    """The document with one member replaced or removed."""
    document = copy.deepcopy(document)
    places = list(slots(document))
    container, key = places[data.draw(st.integers(0, len(places) - 1))]
    if data.draw(st.integers(0, 4)):
        container[key] = data.draw(values)
    else:
        del container[key]
    return document


@pytest.fixture(scope="module")
def busy(served):
    served.subject, served.key = served.run(), served.runner()
    served.rerun(served.subject, served.key), served.report(served.subject)
    served.note = served.attest(served.subject, served.admin)
    return served


@settings(max_examples=500)
@given(
    st.data(),
    st.sampled_from(
        [
            BUNDLE,
            PAGE,
            YAML,
            json.dumps({"table": "benchmark_runs", "row": {"id": "1", "manifest": json.loads(BUNDLE)}}),
        ]
    ),
)
def test_pages_and_manifest_files(data, text):
    assert read_manifests(InputFile("sample", content=text.encode()))
    structural = text.startswith("{") and data.draw(st.booleans())
    content = json.dumps(altered(data, json.loads(text))).encode() if structural else spliced(data, text.encode())
    try:
        read_manifests(InputFile("sample", content=content))
    except LedgerError as error:
        assert error.where.startswith("sample")


@settings(max_examples=200)
@given(st.data())
def test_notes_and_proofs_never_verify_as_something_else(busy, data):
    leaf, checkpoint = verify_receipt(busy.note, busy.log_key)

    def mangled(text):
        return spliced(data, text.encode()).decode(errors="surrogateescape")

    with suppress(FormatError, SignatureError):
        assert open_note(mangled(checkpoint.text), busy.log_key) == open_note(checkpoint.text, busy.log_key)
    with suppress(FormatError):
        assert VerifierKey.parse(mangled(str(busy.log_key))) == busy.log_key
    with suppress(LedgerError):
        found, under = verify_receipt(msgspec.structs.replace(busy.note, proof=mangled(busy.note.proof)), busy.log_key)
        assert (found, under.root) == (leaf, checkpoint.root)


def test_dossiers(busy):
    honest = json.loads(Forgery(busy).dossier(busy.subject, range(busy.note.index + 1)))

    @settings(max_examples=150)
    @given(st.data())
    def check(data):
        with suppress(LedgerError):
            assert verify_dossier(parse_dossier(altered(data, honest)), busy.log_key).level == "verified"

    check()


@settings(max_examples=400)
@given(st.data())
def test_envelopes_and_validly_signed_nonsense(busy, data):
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
    ][data.draw(st.integers(0, 5))]()
    statement = json.loads(busy.sign(predicate, subject, key).payload)
    envelope = Envelope.sign(PAYLOAD_TYPE, json.dumps(altered(data, statement)).encode(), key or busy.admin)
    with suppress(Refusal):
        open_envelope(json.dumps(altered(data, envelope.to_json())).encode(), ORIGIN)
    response = busy.http.post("/v1/events", content=encoded(envelope))
    assert response.status_code < 500, response.text
    for path in ("", "/history", "/reruns") if response.is_success else ():
        assert busy.http.get(f"/v1/runs/{subject}{path}").status_code < 500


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
