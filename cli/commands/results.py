"""`kiledger rerun submit`, which answers a request from files, and `rerun check`, which recomputes a result."""

import os
import shlex
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from cli import output
from cli.inputs import manifests_in, only_manifest
from cli.measuring import choice_options, environment_in, figure_table, original_of, refuse_without_from
from cli.naming import request_of
from cli.options import Target, ledger_options, one_from_stdin
from cli.signing import Signer, signing_options
from cli.wording import describe_level, rerun_table
from keys.dsse import Envelope
from kiledger.artifacts import transfer
from kiledger.harness.formats import reading_of
from kiledger.harness.reading import Choice, Original, Reading
from kiledger.harness.record import RECORD_FORMAT, Measured, Record, completed_repeats, deciding_repeat
from kiledger.harness.results import Checks, as_checked, completed_rerun, require_same_hardware
from kiledger.harness.sources import recheck
from kiledger.names import answered_request
from kiledger.runner.job import Forecast, ProvedRun
from kiledger.runner.rechecking import recheck_published, signed_result
from ledger.events import predicates as p
from ledger.files.atomic import write_atomically
from ledger.files.source import InputFile
from ledger.manifests.benchmarks import BenchmarkRun
from ledger.manifests.comparison import Primary, primary_measurement
from ledger.manifests.manifest import Manifest, parse_manifest
from ledger.strict_json import parse_json
from ledger.times import now


@click.command()
@click.argument("names", nargs=-1, metavar="REQUEST|RUN")
@click.option("--request", "request_name", metavar="EVENT", help="The request, in place of the argument.")
@click.option(
    "--from", "harness_files", multiple=True, metavar="FILE", help="What the harness wrote. Give one for each repeat."
)
@click.option("--result", metavar="FILE", help="In place of --from: the rerun's BenchmarkRun, alone or in a bundle.")
@click.option("--environment", metavar="FILE", help="The ExecutionEnvironment that it was measured in.")
@click.option("--samples", metavar="FILE", help="With --result: a JSON array of the timings, in nanoseconds.")
@click.option("--values", metavar="FILE", help="With --result: a JSON array of each repeat's value, in nanoseconds.")
@click.option("--dry-run", is_flag=True, help="Show the verdict that it would get, and send nothing.")
@choice_options
@signing_options
def submit(
    signer: Signer,
    names: tuple[str, ...],
    request_name: str | None,
    harness_files: tuple[str, ...],
    result: str | None,
    environment: str | None,
    samples: str | None,
    values: str | None,
    dry_run: bool,
    choice: Choice,
) -> None:
    """Answer a request. The ledger, not the runner, computes the verdict.

    Name the request, or only the run if this key has one open request for it.
    """
    names += (request_name,) if request_name else ()
    if not names:
        raise click.UsageError("Give the request, or the run that it is for.")
    if dry_run:
        signer.connected("--dry-run")
    if not harness_files:
        refuse_without_from()
    run, request_id = request_of(names, signer.key.id, signer.client)
    if harness_files:
        environment = environment or os.environ.get("KILEDGER_ENVIRONMENT")
    to_publish: list[transfer.Artifact] = []
    if harness_files and environment and not (result or samples or values):
        original = original_of(run if signer.client else names[0], signer.client)
        files, place = list(map(InputFile, harness_files)), environment_in(environment)
        readings = [_read(file, original, choice, place) for file in files]
        if len(files) > 1 or _has_repeats(signer, run, request_id):
            record = _record_of(files, request_id, choice)
            to_publish = [
                transfer.Artifact.of_bytes(record.encode(), "the record"),
                *map(transfer.Artifact.of_input, files),
            ]
            deciding = readings[deciding_repeat(readings, original)]
            predicate = completed_repeats(deciding, readings, record, original, environment=place, moment=now())
        else:
            predicate = completed_rerun(
                readings[0], original, request=request_id, environment=place, file_digest=files[0].digest, moment=now()
            )
    elif result and not harness_files:
        predicate = _from_manifests(result, environment, samples, values, request_id)
    else:
        raise click.UsageError("Give --from FILE with --environment FILE, or else --result FILE.")
    if dry_run and signer.client:
        _show_forecast(
            ProvedRun(signer.client, run), predicate, signer.client.sign(predicate, subject=run, key=signer.key)
        )
    elif (submitted := signer.send(predicate, run)) and signer.client:
        answered = next(each for each in signer.client.run_reruns(run) if each.request == request_id)
        view = signer.client.run(run)
        outcome = Forecast(answered, view.evidence.level, view.evidence.contested)
        describe = partial(_describe, outcome, view.primary, "is now")
        signer.show(submitted, "Result recorded.", describe, **_summary(outcome))
        if answered.cause == "PLATFORM_DIFFERS":
            _warn_of_obstacles(ProvedRun(signer.client, run), predicate)
    if to_publish and not dry_run:
        _publish(signer, to_publish)


def _publish(signer: Signer, files: Sequence[transfer.Artifact]) -> None:
    """The first is the record. If it cannot be published now, it is saved, since it exists nowhere else."""
    is_sent = False
    try:
        if signer.client:
            transfer.publish(signer.client, signer.key, files)
            is_sent = True
    finally:
        if not is_sent:
            record = Path(f"record-{output.short(files[0].digest)}.json")
            write_atomically(record, files[0].open().read())
            names = shlex.join([str(record), *(each.name for each in files[1:])])
            output.note(f"To publish the raw output, run: kiledger artifact add --as-is --license NOASSERTION {names}")


@click.command()
@click.argument("name", metavar="REQUEST")
@click.argument("file", required=False)
@choice_options
@ledger_options
def check(target: Target, name: str, file: str | None, choice: Choice) -> None:
    """Recompute a signed result from its raw output. Needs no key, and exits with 1 if anything differs.

    REQUEST is the request or its result, or the run if it has one result. With no FILE, the output of every repeat is
    fetched from the ledger. A FILE is held to the digest in the result, which names the median repeat's output.
    """
    one_from_stdin([name, file])
    client = target.connect()
    original, rerun, result = signed_result(client, *answered_request(name, client))
    signed, source = result.spec_as(BenchmarkRun), "this file" if file else "its published output"
    if file:
        checked = recheck(signed, InputFile(file), original, choice)
    else:
        checked = recheck_published(client, rerun, signed, original, choice)
    differing = [each.name for each in checked.figures if not each.same]
    for remark in checked.remarks:
        output.note(f"warning: {remark}")

    def for_people() -> None:
        primary = primary_measurement(original.spec)
        rerun_table([rerun], primary.unit if primary else None)
        output.say()
        figure_table(checked.figures, "Signed", "File")
        if "digest" in differing:
            output.say("The signed result does not name this file. Saving a file again can change its bytes.")
        else:
            output.say(f"The signed result {'does not follow' if differing else 'follows'} from {source}.")

    figures = [
        {"name": each.name, "signed": each.run, "file": each.source, "same": each.same} for each in checked.figures
    ]
    output.result({"ok": not differing, "rerun": rerun, "figures": figures, "warnings": checked.remarks}, for_people)
    if differing:
        sys.exit(1)


def _has_repeats(signer: Signer, run: str, request_id: str) -> bool:
    reruns = signer.client.run_reruns(run) if signer.client else ()
    return any(each.request == request_id and each.repeats for each in reruns)


def _read(file: InputFile, original: Original, choice: Choice, environment: Manifest) -> Reading:
    reading = as_checked(reading_of(file, original, choice), Checks())
    require_same_hardware(reading, environment, file.name)
    output.note(f"Read {reading.provenance}")
    for remark in reading.remarks:
        output.note(f"warning: {remark}")
    return reading


def _record_of(files: Sequence[InputFile], request_id: str, choice: Choice) -> Record:
    if len({file.digest for file in files}) < len(files):
        output.note("warning: two of the files have the same bytes; each repeat must be a measurement of its own")
    repeats = [Measured(file.digest) for file in files]
    return Record(RECORD_FORMAT, request_id, repeats, choice=None if choice == Choice() else choice)


def _from_manifests(
    result: str, environment: str | None, samples: str | None, values: str | None, request_id: str
) -> p.RerunCompleted:
    found = manifests_in([result])
    measured = only_manifest(found, "BenchmarkRun", result)
    place = environment_in(environment) if environment else only_manifest(found, "ExecutionEnvironment", result)
    samples_ns, repeats_ns = (parse_json(InputFile(name).read(), name) if name else None for name in (samples, values))
    return p.RerunCompleted(
        request=request_id,
        run=measured.document,
        environment=place.document,
        samples_ns=samples_ns,
        repeats_ns=repeats_ns,
    )


def _warn_of_obstacles(proved: ProvedRun, predicate: p.RerunCompleted) -> None:
    for obstacle in proved.obstacles(parse_manifest(predicate.environment)):
        output.note(f"warning: {obstacle}")


def _show_forecast(proved: ProvedRun, predicate: p.RerunCompleted, signed: Envelope) -> None:
    outcome = proved.forecast(signed, now())
    _warn_of_obstacles(proved, predicate)

    def for_people() -> None:
        output.say("Dry run: nothing was sent.")
        _describe(outcome, primary_measurement(proved.original.spec), "would be")

    output.result({"dryRun": True, **_summary(outcome)}, for_people)


def _describe(outcome: Forecast, primary: Primary | None, tense: str) -> None:
    output.say()
    rerun_table([outcome.rerun], primary.unit if primary else None)
    output.say(f"The run {tense} {describe_level(outcome.level, outcome.contested)}.")


def _summary(outcome: Forecast) -> dict[str, Any]:
    members = {
        name: getattr(outcome.rerun, name) for name in ("request", "verdict", "cause", "status", "value", "deviation")
    }
    return members | {"level": outcome.level, "contested": outcome.contested}
