"""The commands that save copies: `dossier`, `certificate`, `receipt`, `export`, `publish` and `tables`."""

import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec

from cli import output
from cli.options import FOLDER, Target, at_option, auditor_option, ledger_options, quorum_option
from cli.output import counted
from keys.note import VerifierKey
from kiledger.arguments import load_auditors
from kiledger.artifacts import transfer
from kiledger.client.connection import copy_export
from kiledger.names import find_event, log_size, run_digest
from kiledger.saving import Sink, saving
from kiledger.spreadsheets import CsvForm
from ledger.files.source import STDIN
from ledger.tlog import publishing
from ledger.tlog.checkpoint import Checkpoint
from projections.verify.freshness import changes_since

_output_option = click.option(
    "-o", "--output", "out", required=True, metavar="FILE", help="Where to write it, or - for standard output."
)
_witnessed_option = click.option(
    "--witnessed", is_flag=True, help="Use the newest checkpoint that the witnesses cosigned."
)


@click.command()
@click.argument("run")
@_output_option
@click.option("--evidence", is_flag=True, help="Leave out notes and reports, which never change a level.")
@click.option(
    "--at", metavar="SIZE|TIME", help="With --evidence: show the run as it was at a log size, a time or a date."
)
@_witnessed_option
@ledger_options
def dossier(target: Target, run: str, out: str, evidence: bool, at: str | None, witnessed: bool) -> None:
    """Fetch everything needed to recompute a run's level offline, with `kiledger verify`."""
    if (at or witnessed) and not evidence:
        raise click.UsageError("--at and --witnessed need --evidence.")
    client = target.connect()
    digest = run_digest(run, client)
    size = log_size(at, client, "--at")
    replayed = client.dossier(digest, partial(_write, out), evidence=evidence, at=size, witnessed=witnessed)
    cover, level = replayed.cover, replayed.latest.level
    summary = {"run": digest, "level": level, "size": cover.size, "at": cover.end}
    when = f" at size {cover.end:,}" * (cover.end < cover.size)
    headline = f"Wrote {out}: {counted(len(cover.indexes), 'event')}, level {level}{when}."
    _report(out, summary, headline, "verify", client.log_key, *["--witnesses", "FILE"] * witnessed)


@click.command()
@click.argument("run")
@_output_option
@auditor_option
@quorum_option
@click.option("--size", type=click.IntRange(1), metavar="N", help="Use the seal that was made at this log size.")
@ledger_options
def certificate(
    target: Target, run: str, out: str, auditors: tuple[str, ...], quorum: int | None, size: int | None
) -> None:
    """Fetch a proof of a run's level and rank, and of whether it is retracted or superseded.

    It rests on a seal, the log's signed summary of all results: the newest one that enough of the auditors also signed.
    It warns if the run's result has changed since that seal.
    """
    keys, client = load_auditors(auditors, quorum, "--auditor"), target.connect()
    found = client.certificate(run_digest(run, client), partial(_write, out), auditors=keys, quorum=quorum, size=size)
    summary, present = msgspec.to_builtins(found), client.run(found.run)
    if changes := changes_since(found, present):
        warning = f"the run has changed since this seal, {counted(present.at - found.size, 'event')} ago"
        summary["warnings"] = [f"{warning} ({'; '.join(changes)})"]
        output.note(f"warning: {summary['warnings'][0]}")
    rank = "not ranked" if found.rank is None else f"rank {found.rank:,} of {found.cohort_size:,}"
    headline = f"Wrote {out}: level {found.level}, {rank}, as of {found.recorded_at}."
    flags = [word for name in auditors for word in ("--auditor", name)] + ["--quorum", str(quorum)] * bool(quorum)
    _report(out, summary, headline, "verify", client.log_key, *flags)


@click.command()
@click.argument("event")
@_output_option
@_witnessed_option
@ledger_options
def receipt(target: Target, event: str, out: str, witnessed: bool) -> None:
    """Fetch the proof that an event is in the log. EVENT is its id, the first 8 or more digits, or its index."""
    client = target.connect()
    _, found = client.event(find_event(event, client)[1], witnessed=witnessed)
    _write(out, output.json_lines(found))
    summary = {"event": found.event, "index": found.index}
    headline = f"Wrote {out}: the receipt of event {found.index}."
    _report(out, summary, headline, "verify", client.log_key, *["--witnesses", "FILE"] * witnessed)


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

        # Read the database directly, because the in-process server would buffer the whole log.
        with Node(target.home, read_only=True) as node, node.reading(snapshot=True) as reader:
            log_key = target.log_key or node.log_key
            checkpoint = save(reader.export(), log_key)
    else:
        client = target.connect(check=False)  # save first and check after, so that a fork leaves evidence
        log_key = client.log_key
        checkpoint = save(client.http.download("/v1/export"), log_key)
        client.require_consistent(checkpoint)
    _report(out, {"size": checkpoint.size}, f"Wrote {out}: {counted(checkpoint.size, 'event')}.", "audit", log_key)


@click.command()
@click.argument("folder", metavar="DIR", type=FOLDER)
@ledger_options
def publish(target: Target, folder: Path) -> None:
    """Write the tree as C2SP tlog-tiles for any static host, and the artifacts under DIR/artifacts.

    It writes only new files, and the checkpoint after its tiles. It deletes the artifacts that were erased.
    """
    client = target.connect()
    checkpoint = client.checkpoint()
    with output.progress("Publishing") as advance:
        written = publishing.publish(folder, checkpoint, client.log_key, client.tile, advance, client.previous_keys)
        missing = transfer.copy_to_folder(client, transfer.every_artifact(client), folder / "artifacts", advance)
    output.warn_of_missing(missing)
    summary = {"folder": str(folder), "size": checkpoint.size, "written": written, "missingArtifacts": missing}
    output.result(summary, f"{folder} is at size {checkpoint.size:,}; wrote {counted(written, 'tile')}.")


@click.command()
@click.argument("folder", metavar="DIR", type=FOLDER)
@at_option
@click.option("--excel", is_flag=True, help="Start each file with the mark by which Excel recognises UTF-8.")
@click.option("--semicolon", is_flag=True, help="As --excel, with semicolons between cells and decimal commas.")
@click.option("--mirror", type=FOLDER, metavar="DIR", help="Keep a mirror here, so that only new events are replayed.")
@ledger_options
def tables(target: Target, folder: Path, at: str | None, excel: bool, semicolon: bool, mirror: Path | None) -> None:
    """Audit the log, and write its runs, reruns, notes, histories and keys as CSV."""
    from kiledger.watch.tables import write_tables  # the other commands here need no database

    client = target.connect()
    size = log_size(at, client, "--at")
    form: CsvForm = "excel-semicolon" if semicolon else "excel" if excel else "plain"
    with output.progress("Replaying") as advance:
        written = write_tables(client, folder, at=size, form=form, mirror=mirror, progress=advance)

    def for_people() -> None:
        output.say(f"Wrote {folder}, as the ledger was at size {written.size:,}.")
        output.fields((name, counted(count, "row")) for name, count in written.rows.items())

    output.result(written, for_people)


@contextmanager
def _writing(out: str) -> Iterator[Sink]:
    if out == STDIN:
        yield sys.stdout.buffer
    else:
        with saving(Path(out)) as file:
            yield file


def _write(out: str, data: bytes) -> None:
    with _writing(out) as file:
        file.write(data)


def _report(out: str, summary: dict[str, Any], headline: str, checker: str, log_key: VerifierKey, *flags: str) -> None:
    """Say what was written, and which command checks it."""

    def for_people() -> None:
        output.say(headline)
        output.say(
            f"Check it offline with: {shlex.join(['kiledger', checker, out, '--log-key', str(log_key), *flags])}"
        )

    if out != STDIN:
        output.result({"file": out, **summary, "logKey": str(log_key)}, for_people)
