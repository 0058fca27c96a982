"""A throwaway PostgreSQL on loopback, started from its binaries."""

import atexit
import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Final, Self

import psycopg
import sqlalchemy as sa

from testbed.processes import Freezer
from testbed.serving import free_port

# PostgreSQL refuses to run as root.
_USER: Final = "nobody" if os.geteuid() == 0 else None


def binaries() -> Path | None:
    on_path = shutil.which("initdb")
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda file: float(file.parts[-3]))
    found = debian[-1] if debian else Path(on_path).resolve() if on_path else None
    return found.parent if found else None


def create_database(server_url: str, template: str = "template0") -> str:
    """A new database on the server that `server_url` leads to. Returns its URL."""
    name = f"kiledger_{secrets.token_hex(6)}"
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
    return sa.make_url(server_url).set(database=name).render_as_string(hide_password=False)


def drop_database(server_url: str, url: str) -> None:
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"DROP DATABASE IF EXISTS {sa.make_url(url).database} WITH (FORCE)")


def _new_folder() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="kiledger-postgres-"))
    if _USER:
        shutil.chown(folder, _USER)
    return folder


def _run(folder: Path, program: str, *arguments: str) -> str:
    command = [str((binaries() or Path()) / program), *arguments]
    done = subprocess.run(command, user=_USER, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{program} failed: {done.stderr}")
    return done.stdout


@cache
def _empty_cluster() -> Path:
    """The files that initdb writes. It takes a second, so it runs once and each cluster starts from a copy."""
    folder = _new_folder()
    atexit.register(shutil.rmtree, folder)
    _run(folder, "initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
    return folder / "data"


class Cluster:
    def __init__(self, *settings: str, standby_of: "Cluster | None" = None) -> None:
        self.port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self._folder = _new_folder()
        self.data = self._folder / "data"
        self._freezer = Freezer()
        try:
            self._create(settings, standby_of)
            self.start()
        except BaseException:
            self.__exit__()
            raise

    def _create(self, settings: tuple[str, ...], standby_of: "Cluster | None") -> None:
        if standby_of:
            self.run("pg_basebackup", "-d", standby_of.url, "-D", str(self.data), "-R", "-c", "fast", "--no-sync")
        else:
            self.run("/bin/cp", "-Rp", str(_empty_cluster()), str(self.data))
        own = (f"port = {self.port}", "listen_addresses = '127.0.0.1'", "unix_socket_directories = ''", *settings)
        with (self.data / "postgresql.conf").open("a") as configuration:
            configuration.write("\n".join(own) + "\n")

    def run(self, program: str, *arguments: str) -> str:
        return _run(self._folder, program, *arguments)

    def start(self) -> None:
        self.run("pg_ctl", "start", "-w", "-D", str(self.data), "-l", str(self._folder / "log"))

    def stop(self) -> None:
        """Stop it as a crash would, with no checkpoint, so that the next start replays the write-ahead log."""
        self.thaw()
        with suppress(RuntimeError):  # it may have stopped already
            self.run("pg_ctl", "stop", "-w", "-m", "immediate", "-D", str(self.data))

    def freeze(self) -> None:
        """Send SIGSTOP to the postmaster and all its children. Connections stay open, and nothing answers."""
        self._freezer.freeze(int((self.data / "postmaster.pid").read_text().split()[0]))

    def thaw(self) -> None:
        self._freezer.thaw()

    def promote(self) -> None:
        self.run("pg_ctl", "promote", "-w", "-D", str(self.data))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self._folder)
