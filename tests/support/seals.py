"""Seals as an honest operator, a dishonest one and an auditor would make them."""

import json
import time

import msgspec

from keys.ed25519 import PrivateKey
from keys.note import VerifierKey, sign_note, signature_line, split_note
from ledger.canonical import canonical_json
from ledger.store.log import WitnessedHead, keep_witnessed
from ledger.tlog import merkle
from projections.node import sealing
from projections.queries import seals
from projections.verify.certificate import CERTIFICATE_FORMAT, Certificate
from projections.verify.seal import open_seal


class Signer:
    def __init__(self, name="auditor.example.org", key=None):
        self.key = key or PrivateKey.generate()
        self.name, self.verifier = name, VerifierKey(name, self.key.public)

    def line(self, note):
        return signature_line(split_note(note)[0], name=self.name, key=self.key)

    def signed(self, certificate):
        return msgspec.structs.replace(certificate, seal=certificate.seal + self.line(certificate.seal))

    def audit(self, desk, size=None):
        """Seal the log, and store this auditor's signature."""
        made = sealing.seal(desk.node, size)
        return sealing.add_signature(desk.node, made.size, self.line(made.seal), [self.verifier])


def cosigned(desk, *witnesses):
    checkpoint = desk.read(lambda reader: reader.head.checkpoint)
    return checkpoint + "".join(each.cosign(checkpoint.partition("\n\n")[0] + "\n") for each in witnesses)


def store_witnessed(desk, note):
    with desk.node.database.read() as session:
        keep_witnessed(session, WitnessedHead(int(note.split("\n")[1]), int(time.time()), note))
    return note


def certificate(desk, run, size=None):
    return desk.read(seals.certificate, run, sealing.seal(desk.node, size).size)


def false_certificate(desk, runs, run, edit):
    """Under a seal that the real log key signs, over the lines that `edit` leaves of the true ones."""
    true = open_seal(sealing.seal(desk.node).seal, desk.log_key)
    by_place = sorted((certificate(desk, each) for each in runs), key=lambda each: each.index)
    lines = {line["run"]: line for line in (json.loads(each.line) for each in by_place)}
    edit(lines)
    leaves = [merkle.leaf_hash(canonical_json(line)) for line in lines.values()]
    seal = msgspec.structs.replace(true, runs=len(lines), results_root=merkle.root_of(leaves))
    note, place = sign_note(seal.text, name=seal.origin, key=desk.node.signing_key), list(lines).index(run)
    proof = merkle.prove_inclusion(place, len(lines), merkle.MemoryTree(leaves).read)
    return Certificate(CERTIFICATE_FORMAT, note, place, canonical_json(lines[run]), proof)


def saved(folder, proof, name="proof.json"):
    (folder / name).write_bytes(proof if isinstance(proof, bytes) else msgspec.json.encode(proof))
    return folder / name
