"""A real S3 server on loopback: SeaweedFS, with one bucket."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Final, Self

import obstore
from obstore.exceptions import BaseError
from obstore.store import S3Store

from testbed.serving import free_port

BUCKET: Final = "artifacts"
_KEYS: Final = {"AWS_ACCESS_KEY_ID": "testbed", "AWS_SECRET_ACCESS_KEY": "no secret"}
_START_S: Final = 90


class S3Server:
    def __init__(self, folder: Path) -> None:
        ports = {
            f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
        }
        url = f"http://127.0.0.1:{ports['s3.port']}"
        # With its keys given, a client never asks a cloud's metadata service for them.
        self.variables: Final = {**_KEYS, "AWS_ENDPOINT_URL": url}
        self.objects: Final = S3Store(
            BUCKET,
            endpoint=url,
            access_key_id=_KEYS["AWS_ACCESS_KEY_ID"],
            secret_access_key=_KEYS["AWS_SECRET_ACCESS_KEY"],
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )
        flags = ["-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
        flags += [
            "-s3.port.iceberg=0",
            "-master.raftHashicorp",
            "-master.volumeSizeLimitMB=256",
            "-volume.minFreeSpace=0",
        ]
        flags += [f"-{name}={port}" for name, port in ports.items()]
        with (folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                ["weed", "server", *flags], env=os.environ | _KEYS, stdout=log, stderr=log, cwd=folder
            )
        deadline = time.monotonic() + _START_S
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(BaseError, OSError):
                # The first write creates the bucket. The second waits, for about 15 s, until all its volumes exist.
                for name in ("first", "second"):
                    obstore.put(self.objects, name, b"ready")
                return
            time.sleep(0.2)
        self.__exit__()
        raise RuntimeError(f"the S3 server did not start:\n{(folder / 'log').read_text()[-3000:]}")

    def freeze(self) -> None:
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._process.send_signal(signal.SIGCONT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
