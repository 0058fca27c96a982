"""A real ledger in this process, with a clock that tests can move and a verb for each event."""

import copy
import itertools
from contextlib import contextmanager
from datetime import timedelta
from statistics import median_low

import msgspec
import pytest
import sqlalchemy as sa

from keys.ed25519 import PrivateKey
from keys.encoding import sha256_name, to_base64
from keys.files import write_private_key
from keys.note import VerifierKey
from ledger.errors import Refusal
from ledger.events import predicates as p
from ledger.events.statement import open_envelope, sign_event
from ledger.files.source import InputFile
from ledger.store.schema import metadata
from ledger.store.sequencer import Submission
from ledger.store.sql import Query
from ledger.times import format_time, now
from projections.node import setup
from projections.node.folder import DataFolder, read_key
from projections.node.node import Node
from projections.node.rekeying import rekeying
from projections.node.setup import initialise
from projections.queries import cohorts, histories, runs
from tests.support import manifests as m
from tests.support.databases import migrated_sqlite

ORIGIN = "ledger.example.org"


def encoded(envelope):
    return msgspec.json.encode(envelope.to_json())


def event_id(envelope):
    return sha256_name(envelope.payload)


def granting(role, key, **place):
    """A predicate and its subject."""
    return p.KeyGranted(key=to_base64(key.public), role=role, name=role, **place), key.id


class Desk:
    def __init__(self, folder, database_url=None, **node_options):
        self.home, self.skew = DataFolder(folder, database_url), timedelta()
        if database_url is None and not (file := self.home.folder / "ledger.db").exists():
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            file.write_bytes(migrated_sqlite())  # much quicker than running the migrations again
        self.log_key = initialise(self.home, ORIGIN)
        self.node = Node(self.home, clock=self.now, **node_options)
        self.admin = read_key(self.home.admin_key_file)
        self._nonces = itertools.count()
        self.originals = {}
        self.ingest(m.PROTOCOL)
        self.ingest(m.ENVIRONMENT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.node.close()

    def now(self):
        return now() + self.skew

    @property
    def flags(self):
        """What a command needs to work on this ledger's database."""
        return [
            "--data",
            self.home.folder,
            *(["--database-url", self.home.database_url] if self.home.database_url else []),
        ]

    def key_file(self, key):
        file = self.home.folder.parent / f"{key.id[7:19]}.key"
        if not file.exists():
            write_private_key(file, key)
        return file

    # Writing

    def sign(self, predicate, subject, key=None):
        unique = msgspec.structs.replace(predicate, nonce=f"{next(self._nonces):x}")
        return sign_event(unique, subject=subject, origin=ORIGIN, key=key or self.admin, issued_at=self.now())

    def append(self, *envelopes, address=None):
        return self.node.sequencer.append(
            [Submission(open_envelope(encoded(each), ORIGIN), address) for each in envelopes]
        )

    def send(self, predicate, subject, key=None):
        return self.submit(self.sign(predicate, subject, key))

    def submit(self, envelope):
        (outcome,) = self.append(envelope)
        if isinstance(outcome, Refusal):
            raise outcome
        return outcome.receipt

    def grant(self, role, operator=None, host=None, *, by=None, key=None):
        key = key or PrivateKey.generate()
        name = f"{operator}-{host}" if operator else role
        self.send(
            p.KeyGranted(key=to_base64(key.public), role=role, name=name, operator=operator, host=host), key.id, by
        )
        return key

    def runner(self, operator="north", host="n1"):
        return self.grant("runner", operator, host)

    def revoke(self, key, distrust_from=None, *, by=None):
        return self.send(p.KeyRevoked(reason="compromised", distrust_from=distrust_from), key.id, by)

    def ingest(self, manifest, key=None, source=None):
        self.send(p.ManifestIngested(manifest=manifest.document, source=source), manifest.digest, key)
        self.originals[manifest.digest] = manifest
        return manifest.digest

    def run(self, value=1000, **spec):
        return self.ingest(m.run(value, **spec))

    def attest(self, run, key=None, **members):
        return self.send(
            p.AttestationFiled(**{"kind": "reproduced", "body": "Same here.", **members}),
            run,
            key or PrivateKey.generate(),
        )

    def report(self, run, key=None, detail="Looks wrong."):
        return self.send(p.ReportFiled(reason="other", detail=detail), run, key or PrivateKey.generate())

    def redact(self, run, event):
        return self.send(p.ContentRedacted(event=event, reason="personal data"), run)

    def retract(self, run):
        return self.send(p.RunRetracted(reason="mistake"), run)

    def request(self, run, runner, tolerance=0.05, *, by=None, expires_in=timedelta(hours=1), repeats=None):
        terms = {"tolerance": tolerance, "repeats": repeats, "expires_at": format_time(self.now() + expires_in)}
        return self.send(p.RerunRequested(runner=runner.id, **terms), run, by).event

    def result(self, run, request, value=1000, *, environment=m.ENVIRONMENT, samples=None, metadata=(), **spec):
        """A list as `value` gives the repeats of policy v3."""
        original, repeats_ns = self.originals[run].document["spec"], value if isinstance(value, list) else None
        same = {name: original[name] for name in ("implementationDigest", "workloadDigest", "protocolDigest")}
        median = median_low(repeats_ns) if repeats_ns else value
        measured = m.run(median, **{**same, "environmentDigest": environment.digest, **spec})
        document = {**measured.document, "metadata": measured.document["metadata"] | dict(metadata)}
        return p.RerunCompleted(
            request=request, run=document, environment=environment.document, samples_ns=samples, repeats_ns=repeats_ns
        )

    def rerun(self, run, runner, value=1000, *, tolerance=0.05, **result):
        """Request and answer. Returns the rerun's view."""
        request = self.request(run, runner, tolerance, repeats=len(value) if isinstance(value, list) else None)
        self.send(self.result(run, request, value, **result), run, runner)
        return self.reruns(run)[-1]

    def fail(self, run, runner):
        """A failed rerun under policy v3."""
        self.send(
            self.result(run, self.request(run, runner, repeats=5), None, status="incorrect_numerical"), run, runner
        )
        return self.reruns(run)[-1]

    def void(self, run, request, key=None):
        return self.send(p.RerunVoided(request=request, reason="a faulty machine"), run, key)

    def upgrade(self, policy="v2"):
        return self.send(p.LedgerUpgraded(policy=policy), self.admin.id)

    def correct(self, digest, key=None, **metadata):
        return self.send(
            p.ManifestCorrected(metadata={"name": "fictional", **metadata}, reason="misnamed"), digest, key
        )

    def set_quorum(self, admins):
        """Gives the admins that it grants first."""
        others = [self.grant("admin") for _ in range(admins)]
        self.send(p.QuorumSet(admins=admins), self.admin.id)
        return others

    def approve(self, act, key, expires_in=timedelta(hours=1)):
        return self.send(p.ActApproved(expires_at=format_time(self.now() + expires_in)), event_id(act), key)

    def approved(self, predicate, subject, *approvers):
        act = self.sign(predicate, subject)
        for key in approvers:
            self.approve(act, key)
        return self.submit(act)

    def rekey(self, *approvers, reason="retired"):
        """Gives the key that was replaced, and its private half."""
        old = self.log_key, read_key(self.home.log_key_file)
        with rekeying(self.home) as change:
            act = change.sign(self.admin, reason)
            for key in approvers:
                self.approve(act, key)
            self.log_key = VerifierKey.parse(change.carry_out(act).log_key)
        self.node.log_keys.reload()
        return old

    # Reading

    def read(self, query, *arguments, at=None, **options):
        with self.node.reading(at) as reading:
            return query(reading, *arguments, **options)

    @property
    def size(self):
        return self.read(lambda reading: reading.size)

    def view(self, run, at=None):
        return self.read(runs.run_view, run, at=at)

    def level(self, run):
        return self.view(run).evidence.level

    def reruns(self, run, at=None):
        return self.read(histories.run_rerun_page, run, 1000, None, at=at).items

    def history(self, run, at=None):
        return self.read(histories.history_page, run, 1000, None, at=at).items

    def ranking(self, run, at=None):
        page = self.read(cohorts.cohort_page, self.view(run, at).cohort.id, 1000, None, at=at)
        return [(item.digest, item.rank) for item in page.items]

    def entries(self):
        return self.read(lambda reading: [entry for page in reading.log.pages(reading.size) for entry in page])

    def export(self):
        return self.read(lambda reading: b"".join(reading.export()))

    def dump(self):
        """Every row of every table, but for the seals that a running node makes by itself."""
        with self.node.database.snapshot() as session:
            return {
                name: session.rows(Query(sa.select(table).order_by(*table.primary_key)))
                for name, table in metadata.tables.items()
                if name != "seals"
            }

    @contextmanager
    def refuses(self, code):
        before = self.dump()
        with pytest.raises(Refusal) as caught:
            yield
        assert caught.value.code == code, caught.value
        assert self.dump() == before

    # What an operator with full access can do

    def sql(self, *statements):
        with self.node.database.write() as session:
            for statement in statements:
                session.run_sql(statement)

    def drop_triggers(self):
        for table, trigger in (("events", "no_update"), ("events", "no_delete"), ("head", "only_grows")):
            self.sql(f"DROP TRIGGER IF EXISTS {table}_{trigger}" + f" ON {table}" * self.node.database.postgres)

    def flip_bit(self, table, column, where, offset=0):
        self.drop_triggers()
        with self.node.database.read() as session:
            ((stored,),) = session.rows(Query(sa.text(f"SELECT {column} FROM {table} WHERE {where}")))
        damaged = bytearray(stored)
        damaged[offset] ^= 1
        literal = f"decode('{damaged.hex()}', 'hex')" if self.node.database.postgres else f"x'{damaged.hex()}'"
        self.sql(f"UPDATE {table} SET {column} = {literal} WHERE {where}")


def fork_of(desk, folder):
    """A second ledger with the same keys and the same events so far, on SQLite."""
    setup.restore(
        DataFolder(folder),
        InputFile("export", content=desk.export()),
        key_file=desk.home.log_key_file,
        verifier=None,
        progress=lambda done, total: None,
    )
    other = copy.copy(desk)
    other.home = DataFolder(folder)
    other.node = Node(other.home, clock=other.now)
    return other
