"""Verifies a cited folder offline: each proof, that all are at one seal, and that its texts say what they prove."""

import csv
import io
import re
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from itertools import zip_longest
from pathlib import Path
from typing import Final, NamedTuple, TypeVar

import msgspec

from keys.note import VerifierKey
from kiledger.citations import texts
from kiledger.citations.texts import BIBLIOGRAPHY, TABLE, CitedRun
from ledger.errors import Tampering, Unreadable, errors_within
from ledger.events.predicates import ManifestIngested
from ledger.events.statement import read_predicate
from ledger.files.source import InputFile
from ledger.manifests.benchmarks import BenchmarkRun, ExecutionEnvironment
from ledger.manifests.comparison import primary_measurement
from ledger.manifests.serving import ServingRun
from ledger.times import now
from ledger.tlog.checkpoint import Checkpoint, fork
from ledger.witnesses.policy import WitnessPolicy, require_witnessed
from projections.citations import authors_of, shape_of
from projections.replications import referee_caveat
from projections.verify.certificate import Certificate, ResultLine, VerifiedCertificate, verify_certificate
from projections.verify.dossier import ReplayedDossier, replay_dossier
from projections.verify.dossier_format import Dossier
from projections.verify.files import read_proof
from projections.verify.freshness import require_fresh
from projections.verify.seal import Seal, open_seal

P = TypeVar("P", Certificate, Dossier)

# macOS puts this in any folder that is opened.
_IGNORED: Final = ".DS_Store"


class Trusted(NamedTuple):
    """Auditors must have signed each certificate, and witnesses each dossier's checkpoint."""

    log_key: VerifierKey
    auditors: Collection[VerifierKey] = ()
    quorum: int | None = None
    witnesses: WitnessPolicy | None = None


class VerifiedCitations(msgspec.Struct, rename="camel", frozen=True):
    """How the runs stood at one seal. With no `auditors`, only the log vouches for that."""

    size: int
    recorded_at: str
    # Those who signed every certificate, and those who cosigned every dossier.
    auditors: list[str]
    witnesses: list[str]
    runs: list[CitedRun]
    # Where the bibliography's links lead. No proof covers it.
    link: str | None = None


def proof_names(digest: str) -> tuple[str, str]:
    return f"{texts.short_name(digest)}.certificate.json", f"{texts.short_name(digest)}.dossier.json"


def verify_folder(folder: Path, trusted: Trusted, max_age: timedelta | None = None) -> VerifiedCitations:
    paths = {path.name: path for path in folder.iterdir() if path.name != _IGNORED}
    if not paths.keys() & {TABLE, BIBLIOGRAPHY}:
        why = f"has neither {TABLE} nor {BIBLIOGRAPHY}, so `kiledger cite` did not write it; name the files to check"
        raise Unreadable("WRONG_FORMAT", str(folder), why)
    if strange := [path for path in paths.values() if not path.is_file()]:
        raise Tampering("FILE_NOT_CITED", str(min(strange)), "is no ordinary file; move it out of the folder")
    _require_present(folder, paths, {TABLE, BIBLIOGRAPHY})
    files = {name: InputFile(path) for name, path in paths.items()}
    with errors_within(files[TABLE].name):
        digests = _listed_runs(rows := _rows(files[TABLE].text()))
    wanted = {TABLE, BIBLIOGRAPHY, *(name for digest in digests for name in proof_names(digest))}
    _require_present(folder, paths, wanted)
    if extra := paths.keys() - wanted:
        why = f"belongs to no row of {TABLE}; either its row was removed, or the file was added"
        raise Tampering("FILE_NOT_CITED", str(paths[min(extra)]), why)

    proved, seal = verify_proofs(digests, files, trusted)
    with errors_within(files[TABLE].name):
        _require_same_rows(rows, _rows(texts.table(proved.runs, seal)))
    with errors_within(files[BIBLIOGRAPHY].name):
        link = texts.stated_link(found := files[BIBLIOGRAPHY].text())
        _require_same_lines(found, texts.bibliography(proved.runs, seal, link))
    if max_age is not None:
        with errors_within(str(folder)):
            require_fresh(seal.recorded_at, max_age, now(), "Cite the runs again under a newer seal")
    return msgspec.structs.replace(proved, link=link)


def verify_proofs(
    digests: Sequence[str], files: Mapping[str, InputFile], trusted: Trusted
) -> tuple[VerifiedCitations, Seal]:
    """`files` has each run's two proofs under their `proof_names`."""
    runs, auditors, witnesses = [], [], []
    first: Seal | None = None
    signed_at: dict[int, Checkpoint] = {}
    for digest in digests:
        certificate_file, dossier_file = (files[name] for name in proof_names(digest))
        with errors_within(certificate_file.name):
            certificate = _read(certificate_file, Certificate)
            line = verify_certificate(certificate, trusted.log_key, trusted.auditors, trusted.quorum)
            seal = open_seal(certificate.seal, trusted.log_key)
            _require_run(line.run, digest)
            if seal != (first := first or seal):
                why = f"is at size {seal.size:,}, and is not the first run's seal, at size {first.size:,}"
                raise Tampering("SEALS_DIFFER", "seal", why)
            signed_at.setdefault(seal.size, Checkpoint(seal.size, seal.root, certificate.seal))
            auditors.append(line.auditors)
        with errors_within(dossier_file.name):
            replayed = replay_dossier(dossier := _read(dossier_file, Dossier), trusted.log_key)
            _require_run(replayed.cover.run, digest)
            checkpoint, policy = replayed.checkpoint, trusted.witnesses
            if (other := signed_at.setdefault(checkpoint.size, checkpoint)).root != checkpoint.root:
                raise fork(other, checkpoint)
            _require_agreement(line, replayed)
            witnesses.append(require_witnessed(checkpoint, policy, now()).witnesses if policy else [])
        runs.append(_cited_run(line, replayed, dossier))
    assert first is not None
    return VerifiedCitations(first.size, first.recorded_at, _in_all(auditors), _in_all(witnesses), runs), first


def _read(file: InputFile, kind: type[P]) -> P:
    if not isinstance(proof := read_proof(file), kind):
        raise Tampering("WRONG_PROOF", file.name, f"is not a {kind.__name__.lower()}")
    return proof


def _require_present(folder: Path, present: Collection[str], wanted: set[str]) -> None:
    if missing := wanted.difference(present):
        raise Tampering("FILE_MISSING", str(folder / min(missing)), "is missing from the cited folder")


def _require_run(proved: str, listed: str) -> None:
    if proved != listed:
        raise Tampering("WRONG_PROOF", "run", f"is {proved}, but {TABLE} lists {listed}")


def _require_agreement(line: VerifiedCertificate, replayed: ReplayedDossier) -> None:
    cover, run, latest = replayed.cover, replayed.run, replayed.latest
    if (cover.end, cover.as_of) != (line.size, line.recorded_at):
        why = f"shows the run at size {cover.end:,}, but must be an evidence dossier at the seal's size, {line.size:,}"
        raise Tampering("SEALS_DIFFER", "cover", f"{why}, and time, {line.recorded_at}")
    recomputed = {name: getattr(run, name) for name in ("status", "metric", "value", "cohort")}
    recomputed |= {name: getattr(latest, name) for name in ("level", "contested", "retracted", "superseded_by")}
    for name, value in recomputed.items():
        if value != (sealed := getattr(line, name)):
            why = f"is {value} by these events, but the log sealed {sealed}. Keep both files: they show that it lied"
            raise Tampering("PROOFS_DISAGREE", name, why)


def _cited_run(line: VerifiedCertificate, replayed: ReplayedDossier, dossier: Dossier) -> CitedRun:
    manifests, manifest = replayed.manifests, replayed.manifests[line.run]
    spec = manifest.spec
    assert isinstance(spec, BenchmarkRun | ServingRun)
    if isinstance(spec, BenchmarkRun):
        environment, implementation = manifests.get(spec.environment_digest), manifests.get(spec.implementation_digest)
        hardware = environment.spec_as(ExecutionEnvironment).hardware.product if environment else None
    else:
        hardware, implementation = spec.topology.accelerator_model, None
    payload = dossier.events[sorted(set(replayed.cover.indexes)).index(replayed.run.log_index)].payload
    ingestion, native = payload and read_predicate(payload), spec.source_native
    assert isinstance(ingestion, ManifestIngested)
    return CitedRun(
        **{name: getattr(line, name) for name in ResultLine.__struct_fields__},
        title=manifest.metadata.title or manifest.metadata.name,
        authors=authors_of(implementation),
        source=ingestion.source.slug if ingestion.source else native.source if native else None,
        benchmark=native.benchmark if native else None,
        shape=shape_of(manifests.get(spec.workload_digest)),
        hardware=hardware,
        observed_at=spec.observed_at,
        primary=primary_measurement(spec),
        caveat=referee_caveat(replayed.replications(replayed.cover.moment)),
    )


def _in_all(lists: Sequence[Sequence[str]]) -> list[str]:
    return [name for name in lists[0] if all(name in each for each in lists)]


def _rows(text: str) -> list[list[str]]:
    try:
        return [row for row in csv.reader(io.StringIO(text), strict=True) if row]
    except csv.Error as cause:
        raise Tampering("CITATION_DIFFERS", "", f"is not the CSV that was written: {cause}") from None


def _listed_runs(rows: Sequence[Sequence[str]]) -> list[str]:
    if not rows[1:] or tuple(rows[0]) != texts.COLUMNS:
        why = "lacks the headings or the rows that were written. If a spreadsheet saved it, restore the original"
        raise Tampering("CITATION_DIFFERS", "", why)
    digests: dict[str, None] = {}
    for number, row in enumerate(rows[1:], 2):
        digest = dict(zip(texts.COLUMNS, row, strict=False)).get("digest", "")
        if not re.fullmatch("sha256:[0-9a-f]{64}", digest) or digest in digests:
            why = "repeats an earlier row's run" if digest in digests else "has no run's digest"
            raise Tampering("CITATION_DIFFERS", f"row {number}", why)
        digests[digest] = None
    return list(digests)


def _require_same_rows(found: Sequence[Sequence[str]], proved: Sequence[Sequence[str]]) -> None:
    for number, (row, true_row) in enumerate(zip(found, proved, strict=True), 1):
        for heading, said, true in zip_longest(texts.COLUMNS, row, true_row):
            _require_same(f"row {number}, {heading or 'after the last column'}", said, true)


def _require_same_lines(found: str, proved: str) -> None:
    for number, (said, true) in enumerate(zip_longest(found.rstrip().split("\n"), proved.rstrip().split("\n")), 1):
        _require_same(f"line {number}", said, true)


def _require_same(where: str, said: str | None, true: str | None) -> None:
    if said != true:
        said, true = ("nothing" if each is None else repr(each[:300]) for each in (said, true))
        raise Tampering("CITATION_DIFFERS", where, f"says {said}, but the proofs give {true}")
