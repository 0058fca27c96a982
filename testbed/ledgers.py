"""Synthetic ledgers, filled through the real sequencer with every check on, and synthetic exports."""

import itertools
import random
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Final

import msgspec

from keys.dsse import Envelope
from keys.ed25519 import PrivateKey
from keys.encoding import sha256_name
from keys.note import VerifierKey
from kiledger.saving import saving
from ledger.errors import Refusal
from ledger.events import predicates as p
from ledger.events.statement import Event, encode_leaf, open_event, sign_event
from ledger.manifests.manifest import API_VERSION, Manifest, parse_manifest
from ledger.store.sequencer import Submission
from ledger.times import format_time, now
from ledger.tlog import merkle
from ledger.tlog.checkpoint import sign_checkpoint
from ledger.tlog.export import Entry, export_chunks
from projections.node.folder import DataFolder, read_key
from projections.node.loading import first_events
from projections.node.node import Node
from projections.node.setup import initialise

ORIGIN: Final = "bench.example"
_COMMIT_EVENTS: Final = 5000
_BODY: Final = "Ran the published harness three times with locked clocks, and the medians agree within one percent."


def _manifest(kind: str, name: str, spec: dict[str, Any]) -> Manifest:
    return parse_manifest({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec})


_PROTOCOL: Final = _manifest(
    "BenchmarkProtocol",
    "synthetic",
    {"harness": {"name": "none"}, "measurement": {"timer": "none", "primaryStatistic": "mean"}},
)
_ENVIRONMENT: Final = _manifest(
    "ExecutionEnvironment",
    "synthetic",
    {"hardware": {"vendor": "none", "product": "Fictional GPU", "architecture": "none"}, "software": {}},
)


def notes(runs: Sequence[str], count: int, *, origin: str = ORIGIN) -> Iterator[Envelope]:
    """Attestations on random runs, signed by 20 keys that are replaced after every 500 attestations."""
    chance, issued_at = random.Random(), now()
    for number in range(count):
        if number % 500 == 0:
            keys = [PrivateKey.generate() for _ in range(20)]
        nonce = f"{chance.getrandbits(128):032x}"
        note = p.AttestationFiled(
            kind="reproduced", body=_BODY, observed_ns=chance.randrange(10**4, 10**6), nonce=nonce
        )
        yield sign_event(note, subject=chance.choice(runs), origin=origin, key=chance.choice(keys), issued_at=issued_at)


class Workshop:
    """A new ledger, with methods that fill it with synthetic runs and other events."""

    def __init__(self, folder: Path, database_url: str | None) -> None:
        self.home: Final = DataFolder(folder, database_url)
        self.log_key: Final = initialise(self.home, ORIGIN)
        self._admin, self._serial = read_key(self.home.admin_key_file), itertools.count()
        self.ingest((_PROTOCOL, _ENVIRONMENT))

    def append(self, envelopes: Iterable[Envelope]) -> None:
        events = (Submission(open_event(each.payload, signature=each.signature, origin=ORIGIN)) for each in envelopes)
        with Node(self.home) as node:
            while batch := list(itertools.islice(events, _COMMIT_EVENTS)):
                for outcome in node.sequencer.append(batch):
                    if isinstance(outcome, Refusal):
                        raise outcome

    def ingest(self, manifests: Iterable[Manifest]) -> None:
        self.append(_ingestion(each, self._admin) for each in manifests)

    def add_runs(self, count: int, *, per_cohort: int = 4, name: str = "kernel") -> list[str]:
        runs, digests = _runs(count, per_cohort, name, series=next(self._serial)), []
        while part := list(itertools.islice(runs, _COMMIT_EVENTS)):
            self.ingest(part)
            digests += [run.digest for run in part]
        return digests


def export_runs(file: Path, count: int) -> VerifierKey:
    """Write a new ledger's export with so many runs. No database is filled, so only an audit checks it."""
    log, admin, moment, tree = PrivateKey.generate(), PrivateKey.generate(), now(), merkle.Frontier()

    def entries() -> Iterator[Entry]:
        yield from first_events(ORIGIN, log=log, admin=admin, now=moment, policy=p.POLICY)[0]
        for manifest in itertools.chain((_PROTOCOL, _ENVIRONMENT), _runs(count, 4, "kernel", series=0)):
            signed = _ingestion(manifest, admin)
            event = Event(
                sha256_name(signed.payload), p.ManifestIngested.TYPE, manifest.digest, admin.id, signed.signature
            )
            yield Entry(encode_leaf(event, tree.size, format_time(moment)), signed.payload)

    with TemporaryFile() as body, saving(file) as sink:
        for entry in entries():
            tree.append(merkle.leaf_hash(entry.leaf))
            body.write(msgspec.json.encode(entry) + b"\n")
        sink.writelines(export_chunks(sign_checkpoint(tree.size, tree.root(), origin=ORIGIN, key=log).text, []))
        body.seek(0)
        shutil.copyfileobj(body, sink)
    return VerifierKey(ORIGIN, log.public)


def _runs(count: int, per_cohort: int, name: str, *, series: int) -> Iterator[Manifest]:
    chance = random.Random(count)
    for number in range(count):
        mean = chance.randrange(10**4, 10**7)
        spec = {
            "implementationDigest": sha256_name(f"{series} {number}".encode()),
            "workloadDigest": sha256_name(f"{series} cohort {number // per_cohort}".encode()),
            "protocolDigest": _PROTOCOL.digest,
            "environmentDigest": _ENVIRONMENT.digest,
            "status": "passed",
            "timing": {"primaryStatistic": "mean", "latencyNs": {"mean": mean, "confidence95": [mean - 50, mean + 50]}},
            "observedAt": "2026-01-01T00:00:00Z",
        }
        yield _manifest("BenchmarkRun", f"synthetic-{name}-op{series}x{number // per_cohort}n-{number}", spec)


def _ingestion(manifest: Manifest, key: PrivateKey) -> Envelope:
    predicate = p.ManifestIngested(manifest=manifest.document, source=p.Source(slug="synthetic"))
    return sign_event(predicate, subject=manifest.digest, origin=ORIGIN, key=key, issued_at=now())
