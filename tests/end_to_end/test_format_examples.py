"""The worked examples and field tables of docs/formats.md, recomputed from the page's text and held to the code."""

import json
import re
from base64 import b64decode
from hashlib import sha256
from itertools import islice
from pathlib import Path

import msgspec
import pytest
from nacl.signing import VerifyKey

from keys.dsse import pre_authentication_encoding
from keys.note import VerifierKey
from ledger.canonical import canonical_json
from ledger.events.statement import PAYLOAD_TYPE
from ledger.tlog.export import decode_entry
from projections.rules.policy import V1, V3
from projections.rules.ranking import replayed_results, result_lines
from projections.verify.replay import LogReplay, check_entry

ROOT = Path(__file__).resolve().parents[2]
PAGE = (ROOT / "docs/formats.md").read_text(encoding="utf-8")
FROZEN = ROOT / "tests/frozen/1.0.0"
LOG_KEY = VerifierKey.parse(json.loads((FROZEN / "expected.json").read_text())["logKey"])
TYPES = {"integer": int, "number": float, "string": str, "boolean": bool}


def section(heading):
    return PAGE.split(f"\n### {heading}\n")[1].split("\n#")[0]


def blocks(text):
    return re.findall(r"^```\w+\n(.*?)\n```$", text, re.DOTALL | re.MULTILINE)


def frozen_events():
    _, *lines = (FROZEN / "export.jsonl").read_bytes().splitlines()
    return (check_entry(decode_entry(line, index), LOG_KEY.name, index) for index, line in enumerate(lines))


def test_the_signed_bytes():
    text = section("The signed bytes")
    (signed,) = map(str.encode, blocks(text))
    stated = dict(re.findall(r"^\| (SHA-256|Signature|Event id|Key id)[^|]*\| `(\S+)` \|$", text, re.MULTILINE))
    version, type_length, payload_type, length, payload = signed.split(b" ", 4)
    public = b64decode(json.loads(payload)["predicate"]["publicKey"])
    signature = b64decode(stated["Signature"])

    assert (version, int(type_length), int(length)) == (b"DSSEv1", len(payload_type), len(payload))
    assert stated["SHA-256"] == sha256(signed).hexdigest()
    assert stated["Event id"] == f"sha256:{sha256(payload).hexdigest()}"
    assert stated["Key id"] == f"sha256:{sha256(public).hexdigest()}"
    VerifyKey(public).verify(signed, signature)

    event = next(frozen_events()).event
    assert signed == pre_authentication_encoding(PAYLOAD_TYPE, event.payload)
    assert (stated["Event id"], stated["Key id"], signature) == (event.id, event.signer, event.signature)


def test_the_seal():
    lines, seal = blocks(section("A worked seal"))
    leaves = [sha256(b"\0" + line.encode()).digest() for line in lines.splitlines()]
    text, _, signature = seal.partition("\n\n")
    _, origin, size, root, recorded_at, runs, results_root = text.split("\n")
    assert (int(runs), b64decode(results_root)) == (2, sha256(b"\1" + b"".join(leaves)).digest())
    VerifyKey(LOG_KEY.public).verify(f"{text}\n".encode(), b64decode(signature.split()[2])[4:])

    replay = LogReplay(LOG_KEY)
    for checked in islice(frozen_events(), int(size)):
        replay.advance(checked)
    assert (origin, b64decode(root), recorded_at) == (LOG_KEY.name, replay.frontier.root(), replay.recorded_at)
    assert list(result_lines(replayed_results(replay.state))) == lines.encode().splitlines()


def test_the_state_digest():
    listing, summary, digest = blocks(section("Worked example"))
    stated = json.loads(summary)
    tables = dict.fromkeys(re.findall(r"^### `(\w+)`$", PAGE, re.MULTILINE)[:8], b"")
    for line in listing.splitlines():
        name, row = line.split(maxsplit=1)
        tables[name] += row.encode() + b"\n"

    assert stated["tables"] == {name: sha256(rows).hexdigest() for name, rows in tables.items()}
    assert digest == f"sha256:{sha256(''.join(summary.split()).encode()).hexdigest()}"

    replay = LogReplay(LOG_KEY)
    replayed = {shape.TABLE: b"" for shape in V1.state_rows}
    for checked in islice(frozen_events(), stated["size"]):
        for row in replay.advance(checked).rows:
            replayed[row.TABLE] += canonical_json(msgspec.structs.astuple(row)[: row.RELEASED_FIELDS]) + b"\n"
    assert tables == replayed
    assert digest == replay.state_digest()


@pytest.mark.parametrize("shape", V3.state_rows, ids=lambda shape: shape.TABLE)
def test_a_field_table_gives_the_order_types_and_sort_key(shape):
    row = r"^\| (\d+) \| (\*\*)?`(\w+)`\** \| (\w+)(\??) \|"
    stated = [
        (int(number), name, TYPES[kind] | None if nullable else TYPES[kind], bool(bold))
        for number, bold, name, kind, nullable in re.findall(row, section(f"`{shape.TABLE}`"), re.MULTILINE)
    ]
    assert stated == [
        (number, field.name, field.type, field.name == shape.KEY != "log_index")
        for number, field in enumerate(msgspec.structs.fields(shape), 1)
    ]
