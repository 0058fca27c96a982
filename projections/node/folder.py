"""Where a ledger's keys and database are."""

from contextlib import suppress
from pathlib import Path

import msgspec

from keys.ed25519 import PrivateKey
from keys.errors import FormatError
from keys.files import parse_private_key
from keys.note import VerifierKey
from ledger.errors import Unreadable
from ledger.files.atomic import write_atomically
from ledger.files.source import InputFile
from ledger.store.database import Database
from ledger.store.log import Log
from ledger.witnesses.policy import WitnessPolicy, format_policy, parse_policy


class DataFolder(msgspec.Struct, frozen=True):
    """Without a URL, the database is a SQLite file in the folder. A read-only node needs no folder."""

    folder: Path | None
    database_url: str | None = None

    @property
    def log_key_file(self) -> Path:
        return self._file("log.key")

    @property
    def next_log_key_file(self) -> Path:
        """Where a new log key waits, until it is in force and `rekey` has moved it to its place."""
        return self._file("rekey") / "log.key"

    @property
    def verifier_key_file(self) -> Path:
        """A copy of the verifier key for the folder's owner to pin. Only some folders have one."""
        return self._file("log.vkey")

    @property
    def admin_key_file(self) -> Path:
        return self._file("admin.key")

    @property
    def checkpoint_file(self) -> Path:
        return self._file("checkpoint")

    @property
    def artifacts_folder(self) -> Path:
        return self._file("artifacts")

    @property
    def confirmed_time_file(self) -> Path:
        return self._file("confirmed-time")

    @property
    def witness_policy_file(self) -> Path:
        """Where `serve --witnesses` keeps the policy, which binds every writer on this folder from then on."""
        return self._file("witnesses.policy")

    @property
    def objections_file(self) -> Path:
        return self._file("witnesses.objections")

    def witness_policy(self) -> WitnessPolicy | None:
        if not self.witness_policy_file.exists():
            return None
        file = InputFile(self.witness_policy_file)
        return parse_policy(file.read().decode(errors="backslashreplace"), file.name)

    def keep_witness_policy(self, policy: WitnessPolicy) -> None:
        with suppress(Unreadable):
            if self.witness_policy() == policy:
                return  # it may be the operator's own file, with comments
        write_atomically(self.witness_policy_file, format_policy(policy).encode())

    def has_log_key(self) -> bool:
        return self.folder is not None and (self.log_key_file.exists() or self.next_log_key_file.exists())

    def read_log_key(self) -> PrivateKey:
        if not self.log_key_file.exists():
            raise Unreadable("NO_LOG_KEY", str(self.log_key_file), "is missing; copy it there, or serve --read-only")
        return read_key(self.log_key_file)

    def private_half(self, log_key: VerifierKey) -> PrivateKey | None:
        """The private key for `log_key`, if it is here. `rekey/` is tried first, as its key may move at any time."""
        for file in (self.next_log_key_file, self.log_key_file):
            with suppress(Unreadable):
                if (key := read_key(file)).public == log_key.public:
                    return key
        return None

    def database(self, silence_limit_s: float | None = None) -> Database:
        return Database(self.database_url or self._file("ledger.db").absolute(), silence_limit_s=silence_limit_s)

    def _file(self, name: str) -> Path:
        if self.folder is None:
            raise Unreadable("NO_DATA_FOLDER", "--data", f"is needed to find {name}")
        return self.folder / name

    def holds_ledger(self) -> bool:
        with self.database() as database:
            if (database.file and not database.file.exists()) or "head" not in database.table_names():
                return False
            with database.read() as session:
                return Log(session).exists()

    def require_ledger(self) -> None:
        if not self.holds_ledger():
            why = "holds no ledger; create one with `kiledger init`, or check --data and --database-url"
            raise Unreadable("NO_LEDGER", self.database().name if self.database_url else str(self.folder), why)


def read_key(path: Path) -> PrivateKey:
    try:
        return parse_private_key(InputFile(path).text())
    except FormatError as cause:
        raise Unreadable("BAD_KEY_FILE", str(path), str(cause)) from None
