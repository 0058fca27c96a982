"""The demo ledger: four real runs as they were reported, and a fictional one whose evidence level rises.

The real runs get no notes and no reruns, since those would be invented claims about real people's work.
"""

from datetime import timedelta
from pathlib import Path
from statistics import median_low
from typing import Any, Final

import msgspec

from keys.ed25519 import PrivateKey
from keys.encoding import sha256_name, to_base64
from keys.files import write_private_key
from keys.note import VerifierKey, signature_line
from kiledger.readers.reader import read_manifests
from ledger.errors import Conflict, Refusal
from ledger.events import predicates as p
from ledger.events.statement import open_event, sign_event
from ledger.files.atomic import write_atomically
from ledger.files.source import InputFile
from ledger.manifests.manifest import RUN_KINDS, SPECS, Manifest, parse_manifest
from ledger.store.sequencer import Submission
from ledger.times import format_time, now
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint
from projections.node import sealing
from projections.node.folder import read_key
from projections.node.node import Node
from projections.verify.against import EarlierProof
from projections.verify.audit import audit
from projections.verify.seal import open_seal

_FICTIONAL: Final = "fictional-demo"
_AUDITOR: Final = "fictional-auditor"
# The id and date that KernelIndex's pages print for these runs. Their manifests do not hold them.
_PRINTED: Final = {
    name: {"upstream_id": run_id, "published_at": "2026-08-24"}
    for name, run_id in (("sol-7003", "01a0352a"), ("sol-19281", "01a0352a"), ("sol-39014", "01a0352c"))
}
_NOTES: Final[tuple[tuple[p.AttestationKind, str, int], ...]] = (
    ("reproduced", "Fictional note: the same result here.", 41_500),
    ("reproduced", "Fictional note: agreed. However many of us say so, the level stays where it is.", 40_900),
    ("could_not_reproduce", "Fictional note: slower for me, with unlocked clocks.", 47_800),
)
_RERUNS: Final = (
    ("fictional-north", "north-1", [41_610, 41_280, 42_150, 41_490, 41_930]),
    ("fictional-south", "south-1", [40_420, 40_750, 44_060, 40_910, 40_180]),
)


def examples_folder() -> Path:
    """A wheel has the demo's runs inside this package, and a checkout has them in examples/."""
    packaged = Path(__file__).parent / "demo_runs"
    return packaged if packaged.is_dir() else Path(__file__).parent.parent / "examples" / "runs"


def fill_demo(node: Node) -> list[tuple[str, str]]:
    """Fill a ledger that holds only event 0, in one transaction. Returns the demo runs' digests and titles."""
    found = [each for file in sorted(examples_folder().glob("*.json")) for each in read_manifests(InputFile(file))]
    found = sorted(
        {each.manifest.digest: each for each in found}.values(), key=lambda each: list(SPECS).index(each.manifest.kind)
    )
    runs = [each for each in found if each.manifest.kind in RUN_KINDS]
    fiction = next(each.manifest for each in runs if each.source.slug == _FICTIONAL)
    with node.reading() as reader:
        empty, is_demo = reader.size == 1, reader.state.runs[fiction.digest] is not None
    if not empty and not is_demo:
        raise Conflict(
            "NOT_EMPTY",
            "--demo",
            "would add fictional events to a ledger that is in use; give it an empty --data folder",
        )
    if empty:
        demo = _DemoEvents(node)
        for each in found:
            printed = _PRINTED.get(Path(each.file).stem, {}) if each in runs else {}
            source = msgspec.structs.replace(each.source, **printed)
            demo.add(p.ManifestIngested(manifest=each.manifest.document, source=source), each.manifest.digest)
        environment = fiction.document["spec"]["environmentDigest"]
        demo.add_notes_and_reruns(fiction, next(each.manifest for each in found if each.manifest.digest == environment))
        for outcome in node.sequencer.append(demo.events):
            if isinstance(outcome, Refusal):
                raise outcome
    return [(each.manifest.digest, each.manifest.metadata.title or "") for each in runs]


def audit_demo(node: Node) -> VerifierKey:
    """Seal the demo, and have its fictional auditor replay the log and sign. Saves both verifier keys."""
    folder = node.home.log_key_file.parent
    if not (file := folder / "auditor.key").exists():
        write_private_key(file, PrivateKey.generate())
    key, view = read_key(file), sealing.seal(node)
    auditor, seal = VerifierKey(_AUDITOR, key.public), open_seal(view.seal, node.log_key)
    with node.reading(snapshot=True) as reader:
        entries = (entry for page in reader.log.pages(reader.size) for entry in page)
        sealed = EarlierProof("the demo's seal", Checkpoint(seal.size, seal.root, view.seal), seal=seal)
        audit(entries, open_checkpoint(reader.head.checkpoint, node.log_key), node.log_key, against=[sealed])
    sealing.add_signature(node, seal.size, signature_line(seal.text, name=_AUDITOR, key=key), [auditor])
    for saved, verifier in ((node.home.verifier_key_file, node.log_key), (folder / "auditor.vkey", auditor)):
        write_atomically(saved, f"{verifier}\n".encode())
    return auditor


class _DemoEvents:
    def __init__(self, node: Node) -> None:
        self.events: list[Submission] = []
        self._origin, self._admin = node.origin, read_key(node.home.admin_key_file)
        self.add(p.LedgerUpgraded(policy="v3"), self._admin.id)

    def add(self, predicate: p.Predicate, subject: str, key: PrivateKey | None = None) -> str:
        envelope = sign_event(predicate, subject=subject, origin=self._origin, key=key or self._admin, issued_at=now())
        self.events.append(Submission(open_event(envelope.payload, signature=envelope.signature, origin=self._origin)))
        return sha256_name(envelope.payload)

    def add_notes_and_reruns(self, run: Manifest, environment: Manifest) -> None:
        """Add three notes, which change nothing, and then two reruns, which each raise the level."""
        for kind, body, observed_ns in _NOTES:
            note = p.AttestationFiled(kind=kind, body=body, observed_ns=observed_ns, author="Fictional reader")
            self.add(note, run.digest, PrivateKey.generate())
        for operator, host, repeats_ns in _RERUNS:
            runner = PrivateKey.generate()
            who = {"name": f"Fictional runner on {host}", "operator": operator, "host": host}
            self.add(p.KeyGranted(key=to_base64(runner.public), role="runner", **who), runner.id)
            expires_at = format_time(now() + timedelta(days=7))
            asked = p.RerunRequested(runner=runner.id, tolerance=0.05, repeats=len(repeats_ns), expires_at=expires_at)
            request, result = self.add(asked, run.digest), _result(run, median_low(repeats_ns))
            answer = p.RerunCompleted(
                request=request, run=result.document, environment=environment.document, repeats_ns=repeats_ns
            )
            self.add(answer, run.digest, runner)


def _result(run: Manifest, median_ns: int) -> Manifest:
    document: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(run.document))
    document["metadata"] = {"name": "fictional-rerun", "title": "Fictional rerun"}
    spec = {name: value for name, value in document["spec"].items() if name.endswith("Digest")}
    timing = {"primaryStatistic": "median", "latencyNs": {"median": median_ns}}
    document["spec"] = {**spec, "status": "passed", "timing": timing, "observedAt": format_time(now())}
    return parse_manifest(document)
