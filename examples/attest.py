"""Send an attestation with only `cryptography`: python attest.py URL RUN_DIGEST"""

import base64
import json
import secrets
import sys
from datetime import UTC, datetime
from urllib.request import Request, urlopen

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey


def b64(data: bytes) -> str:
    return base64.b64encode(data).decode()


url, run = sys.argv[1:]
digest = run.removeprefix("sha256:")
key = Ed25519PrivateKey.generate()  # keep yours: only the same key can withdraw the note
statement = {
    "_type": "https://in-toto.io/Statement/v1",
    "subject": [{"name": f"sha256:{digest}", "digest": {"sha256": digest}}],
    "predicateType": "https://kernelindex.dev/ledger/v1/attestation.filed",
    "predicate": {
        "origin": json.load(urlopen(f"{url}/v1/ledger"))["origin"],
        "publicKey": b64(key.public_key().public_bytes_raw()),
        "issuedAt": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "nonce": secrets.token_hex(16),
        "kind": "environment_note",
        "body": "Sent by a short script.",
    },
}
kind, payload = "application/vnd.in-toto+json", json.dumps(statement).encode()
signature = key.sign(f"DSSEv1 {len(kind)} {kind} {len(payload)} ".encode() + payload)
envelope = {"payloadType": kind, "payload": b64(payload), "signatures": [{"sig": b64(signature)}]}
request = Request(f"{url}/v1/events", json.dumps(envelope).encode(), {"Content-Type": "application/json"})
print(urlopen(request).read().decode())  # the receipt
