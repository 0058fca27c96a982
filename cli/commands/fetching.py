"""`kiledger dossier`, `export` and `publish`: copies to keep."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import click
import zstandard

from cli import output
from cli.naming import run_digest
from cli.options import Target, ledger_options
from cli.values import require_replaceable
from keys.note import VerifierKey
from ledger.errors import Tampering, at_event
from ledger.files.atomic import replacing
from ledger.files.source import STDIN
from ledger.tlog import publishing
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint
from ledger.tlog.export import export_chunks, header_checkpoint

_output_option = click.option(
    "-o", "--output", "out", required=True, metavar="FILE", help="Where to write it, or - for standard output."
)


@click.command()
@click.argument("run")
@_output_option
@ledger_options
def dossier(target: Target, run: str, out: str) -> None:
    """Fetch everything needed to recompute a run's level offline, with `kiledger verify`."""
    client = target.connect()
    digest = run_digest(run, client)

    def keep(data: bytes) -> None:
        with _writing(out) as file:
            file.write(data)

    replayed = client.dossier(digest, keep)
    level, events = replayed.latest.level, output.counted(len(replayed.cover.indexes), "event")
    summary = {"file": out, "run": digest, "level": level, "size": replayed.cover.size, "logKey": str(client.log_key)}
    _report(out, summary, f"Wrote {out}: {events}, level {level}.", "verify", client.log_key)


@click.command()
@_output_option
@ledger_options
def export(target: Target, out: str) -> None:
    """Fetch the whole log, for `kiledger audit` or `restore`. A name that ends in .zst is compressed."""
    if target.home:
        from projections.node.node import Node

        # Straight from the database, so that a log of any size needs no temporary copy.
        with Node(target.home, read_only=True) as node, node.reading(snapshot=True) as reader:
            log_key = target.log_key or node.log_key
            checkpoint = _save_export(
                export_chunks(reader.head.checkpoint, reader.log.pages(reader.size)), out, log_key
            )
    else:
        client = target.connect(check=False)  # a log that has forked is the one most worth a copy
        log_key, _ = client.log_key, client.newest
        checkpoint = _save_export(client.http.download("/v1/export"), out, log_key)
        client.require_consistent(checkpoint)
    summary = {"file": out, "size": checkpoint.size, "logKey": str(log_key)}
    _report(out, summary, f"Wrote {out}: {output.counted(checkpoint.size, 'event')}.", "audit", log_key)


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@ledger_options
def publish(target: Target, folder: Path) -> None:
    """Write the tree as C2SP tlog-tiles for any static host. Only new files are written, the checkpoint last."""
    client = target.connect()
    checkpoint = client.checkpoint()
    with output.progress("Publishing") as advance:
        written = publishing.publish(folder, checkpoint, client.log_key, client.tile, advance)
    summary = {"folder": str(folder), "size": checkpoint.size, "written": written}
    output.result(
        summary,
        lambda: output.say(f"{folder} is at size {checkpoint.size:,}; wrote {output.counted(written, 'tile')}."),
    )


def _save_export(chunks: Iterable[bytes], out: str, log_key: VerifierKey) -> Checkpoint:
    start, lines, checkpoint = b"", 0, None
    with _writing(out) as file, output.progress("Exporting") as advance:
        for chunk in chunks:
            lines += chunk.count(b"\n")
            if checkpoint is None:
                start += chunk
                if lines:
                    checkpoint = open_checkpoint(header_checkpoint(start.partition(b"\n")[0]), log_key)
            file.write(chunk)
            advance(lines, checkpoint.size if checkpoint else 0)
        if checkpoint is None or lines - 1 < checkpoint.size:
            raise Tampering("TRUNCATED", at_event(max(0, lines - 1)), "was not sent, so no file was written")
    return checkpoint


@contextmanager
def _writing(out: str) -> Iterator[IO[bytes]]:
    if out != STDIN:
        require_replaceable(Path(out))
    with ExitStack() as stack:
        file: IO[bytes] = sys.stdout.buffer if out == STDIN else stack.enter_context(replacing(Path(out)))
        if out.lower().endswith(".zst"):
            file = stack.enter_context(zstandard.ZstdCompressor(write_checksum=True).stream_writer(file, closefd=False))
        yield file


def _report(out: str, summary: dict[str, object], headline: str, checker: str, log_key: VerifierKey) -> None:
    def for_people() -> None:
        output.say(headline)
        output.say(f"Check it offline with: kiledger {checker} {out} --log-key {log_key}")

    if out != STDIN:
        output.result(summary, for_people)
