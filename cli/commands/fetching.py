"""`kiledger dossier`, `export` and `publish`: copies to keep."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from cli import output
from cli.naming import run_digest
from cli.options import Target, ledger_options
from keys.note import VerifierKey
from kiledger.client.copies import Sink, copy_export, saving
from ledger.files.source import STDIN
from ledger.tlog import publishing
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.export import export_chunks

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

    def save(chunks: Iterable[bytes], log_key: VerifierKey) -> Checkpoint:
        with _writing(out) as file, output.progress("Exporting") as advance:
            return copy_export(chunks, file, log_key, advance)

    if target.home:
        from projections.node.node import Node

        # Straight from the database, so that a log of any size needs no temporary copy.
        with Node(target.home, read_only=True) as node, node.reading(snapshot=True) as reader:
            log_key = target.log_key or node.log_key
            checkpoint = save(export_chunks(reader.head.checkpoint, reader.log.pages(reader.size)), log_key)
    else:
        client = target.connect(check=False)  # a log that has forked is the one most worth a copy
        log_key = client.log_key
        checkpoint = save(client.http.download("/v1/export"), log_key)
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


@contextmanager
def _writing(out: str) -> Iterator[Sink]:
    if out == STDIN:
        yield sys.stdout.buffer
    else:
        with saving(Path(out)) as file:
            yield file


def _report(out: str, summary: dict[str, object], headline: str, checker: str, log_key: VerifierKey) -> None:
    def for_people() -> None:
        output.say(headline)
        output.say(f"Check it offline with: kiledger {checker} {out} --log-key {log_key}")

    if out != STDIN:
        output.result(summary, for_people)
