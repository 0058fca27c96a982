"""`kiledger ingest`, which appends manifests to a ledger and reports what it could not record."""

import gc
import sys
from collections.abc import Callable

import click
import msgspec

from cli import output
from cli.inputs import manifests_and_invalid_rows, skip_invalid_option
from cli.options import Target, key_option, ledger_options
from cli.output import counted, short
from cli.signing import private_key
from kiledger.client import ingestion
from ledger.durations import format_quantity
from ledger.events.predicates import Source
from ledger.shapes import convert

_LISTED = 10


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option("--source", metavar="SLUG", help="Record this as the source, in place of what the files say.")
@click.option("--correct", is_flag=True, help="Record changed metadata as corrections. Needs the role maintainer.")
@click.option("--strict", is_flag=True, help="Exit 1 if the ledger still differs from the files, or a run's time is 0.")
@skip_invalid_option
@key_option
@ledger_options
def ingest(
    target: Target,
    files: tuple[str, ...],
    source: str | None,
    correct: bool,
    strict: bool,
    skip_invalid: bool,
    key_name: str | None,
) -> None:
    """Sign manifests and append them, each after those that it names. Needs the role ingester.

    FILES are the same kinds that `digest` takes. All are read before anything is sent. Manifests that the ledger
    already holds are skipped, so you can run an interrupted ingest again.
    """
    key = private_key(key_name, target)
    slug = source and convert({"slug": source}, Source, "--source").slug
    gc.disable()  # a catalogue is millions of objects and no cycles; collecting would only walk them again and again
    found, invalid = manifests_and_invalid_rows(files, skip=skip_invalid)
    gc.freeze()
    gc.enable()
    for each in found if slug else ():
        each.source = msgspec.structs.replace(each.source, slug=slug)
    with output.progress("Ingesting") as advance:
        report = ingestion.ingest(target.connect(), found, key, advance, correct=correct)
    report.invalid_rows = invalid
    output.result(report, lambda: _describe(report))
    _warn(report)
    if strict and report.differences:
        output.note(f"error: the ledger still differs from the files in {counted(report.differences, 'place')}")
    if strict and report.zero_values:
        output.note(f"error: the ledger ranks {counted(len(report.zero_values), 'run')} whose time is 0 or less")
    if strict and (report.differences or report.zero_values):
        sys.exit(1)


def _warn(report: ingestion.IngestReport) -> None:
    if early := report.early_runs:
        output.note(
            f"warning: {counted(len(early), 'run')} will start as `reported` for good, because the ledger lacked "
            "manifests that they name. Ingesting those later does not raise the level."
        )
        lacks = (" and ".join(f"the {kind} {digest}" for kind, digest in each.lacks.items()) for each in early)
        _list([f"{short(each.digest)} lacks {what}" for each, what in zip(early, lacks, strict=True)], output.note)
    if zeros := report.zero_values:
        output.note(
            f"warning: {counted(len(zeros), 'run')} passed with a time of 0 or less, which outranks every real one. "
            "Check the source, and use `kiledger retract` if the value is wrong."
        )
        _list(
            [f"{short(each.digest)} in {each.file}: {format_quantity(each.value, each.unit)}" for each in zeros],
            output.note,
        )
    for warning in report.warnings:
        output.note(f"warning: {warning}")
    if report.reinstated:
        runs = counted(len(report.reinstated), "run")
        output.note(f"warning: an admin reinstated {runs} that the files mark as retracted or superseded:")
        _list(report.reinstated, output.note)
    if report.awaiting_maintainer:
        output.note(
            f"warning: {report.awaiting_maintainer} retractions or supersessions were not recorded; "
            "run this again with a maintainer's key"
        )


def _describe(report: ingestion.IngestReport) -> None:
    manifests = counted(report.manifests, "manifest")
    output.say(f"{manifests}: {report.appended:,} appended, {report.skipped:,} already there.")
    if report.appended:
        output.table([">Appended", "Kind"], [(f"{count:,}", kind) for kind, count in report.appended_by_kind.items()])
    if len(report.runs) <= _LISTED:
        for digest in report.runs:
            output.say(f"run {digest}")
    if report.retracted or report.superseded:
        retractions = counted(report.retracted, "retraction")
        output.say(f"Recorded {retractions} and {counted(report.superseded, 'supersession')}.")
    if report.corrected:
        output.say(f"Recorded {counted(report.corrected, 'correction')}.")
    if changed := report.changed_metadata:
        output.say(f"The metadata of {counted(len(changed), 'manifest')} differs from the ledger's, which is kept:")
        _list([f"{each.digest} in {each.file}" for each in changed])
    if unproved := report.unproved_levels:
        output.say(f"For {counted(len(unproved), 'run')}, the file claims a rerun that the log lacks:")
        _list([f"{each.digest} stays {each.level}; {each.file} says {each.claimed}" for each in unproved])
    if report.invalid_rows:
        output.say(f"Skipped {counted(len(report.invalid_rows), 'invalid row')}.")


def _list(lines: list[str], show: Callable[[str], None] = output.say) -> None:
    for line in lines[:_LISTED]:
        show(f"  {line}")
    if lines[_LISTED:]:
        show(f"  and {len(lines) - _LISTED:,} more; --json lists all")
