"""`kiledger rerun`: requesting, answering, voiding, checking and listing controlled reruns."""

import os
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any, get_args

import click

from cli import output
from cli.commands.runner import calibrate, work
from cli.inputs import manifests_in, only_manifest
from cli.measuring import choice_options, environment_in, figure_table, original_of, refuse_without_from
from cli.naming import event_of_run, key_id_of, request_of
from cli.options import Target, dry_run_option, expiry, fraction, ledger_options, one_from_stdin
from cli.signing import Planned, Signer, Skipped, record_all, signing_options
from cli.wording import describe_level, percent, rerun_table
from keys.dsse import Envelope
from kiledger.client.client import Submitted, new_nonce
from kiledger.harness.formats import reading_of
from kiledger.harness.reading import Choice, Original, Reading
from kiledger.harness.record import RECORD_FORMAT, Measured, Record, completed_repeats, deciding_repeat
from kiledger.harness.results import Checks, as_checked, completed_rerun, require_same_hardware
from kiledger.harness.sources import recheck
from kiledger.names import answered_request, run_digest, run_digests
from kiledger.runner.job import Forecast, ProvedRun
from ledger.events import predicates as p
from ledger.files.source import STDIN, InputFile
from ledger.manifests.benchmarks import BenchmarkRun
from ledger.manifests.comparison import Primary, primary_measurement
from ledger.manifests.manifest import Manifest, parse_manifest
from ledger.strict_json import parse_json
from ledger.times import now
from projections import views
from projections.rules.repeats import REPEATS


@click.command()
@click.argument("name", metavar="REQUEST")
@click.argument("file")
@choice_options
@ledger_options
def check(target: Target, name: str, file: str, choice: Choice) -> None:
    """Hold a harness's raw output to the digest in a signed result, and recompute its value. Needs no key.

    REQUEST is the request or its result, or the run if it has one result. Exits with 1 if anything differs.
    """
    one_from_stdin([name, file])
    client, raw = target.connect(), InputFile(file)
    run, request = answered_request(name, client)
    proved = ProvedRun(client, run)
    rerun, result = proved.result(request)
    checked = recheck(result.spec_as(BenchmarkRun), raw, proved.original, choice)
    differing = [each.name for each in checked.figures if not each.same]
    for remark in checked.remarks:
        output.note(f"warning: {remark}")

    def for_people() -> None:
        primary = primary_measurement(proved.original.spec)
        rerun_table([rerun], primary.unit if primary else None)
        output.say()
        figure_table(checked.figures, "Signed", "File")
        if "digest" in differing:
            output.say("The signed result does not name this file. Saving a file again can change its bytes.")
        else:
            output.say(f"The signed result {'does not follow' if differing else 'follows'} from this file.")

    figures = [
        {"name": each.name, "signed": each.run, "file": each.source, "same": each.same} for each in checked.figures
    ]
    output.result({"ok": not differing, "rerun": rerun, "figures": figures, "warnings": checked.remarks}, for_people)
    if differing:
        sys.exit(1)


@click.group()
def rerun() -> None:
    """Controlled reruns: the only events that can raise an evidence level."""


@rerun.command()
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.option("--runner", required=True, metavar="KEY", help="The runner's name, key id or key file.")
@click.option(
    "--tolerance",
    type=fraction,
    metavar="FRACTION",
    default=0.05,
    show_default=True,
    help="How far the result may differ, up to 0.25 or 25%.",
)
@click.option("--repeats", type=int, metavar="N", help="Under policy v3: an odd number from 5 to 25.  [default: 5]")
@click.option(
    "--expires", default="7d", show_default=True, metavar="WHEN", help="A span such as 90m, 12h or 7d, or a time."
)
@click.option("--again", is_flag=True, help="Also where the runner has an open request for the run already.")
@dry_run_option
@signing_options
def request(
    signer: Signer,
    runs: tuple[str, ...],
    runner: str,
    tolerance: float,
    repeats: int | None,
    expires: str,
    again: bool,
    dry_run: bool,
) -> None:
    """Announce reruns and their tolerance before they are measured. Needs the role maintainer.

    A RUN of - reads names from standard input, one a line, as `kiledger runs --digests` prints them. If a run is
    unknown, or the list is empty, nothing is requested.
    """
    client, expires_at = signer.client, expiry(expires, signer.time())
    if client and p.includes(client.ledger().policy, "v3"):
        repeats = REPEATS[0] if repeats is None else repeats
    elif client and repeats is not None:
        output.note("warning: --repeats needs policy v3, so this request is for one measurement")
        repeats = None
    elif not client and repeats is None:
        output.note("If the ledger is under policy v3, it will refuse this request unless you give --repeats.")
    asked = p.RerunRequested(
        runner=key_id_of(runner, client), tolerance=tolerance, repeats=repeats, expires_at=expires_at, nonce=new_nonce()
    )
    digests = run_digests(runs, client)
    queue = client.reruns(runner=asked.runner, state="open") if client and not again else ()
    waiting = {each.run: each.request for each in queue if not each.blocked}
    if len(runs) != 1 or STDIN in runs or dry_run:
        terms = f"rerun within {percent(tolerance)}{f' in {repeats} repeats' if repeats else ''}, by {expires_at}"
        planned = [Planned(run, asked, terms) for run in digests if run not in waiting]
        skipped = [Skipped(run, "the runner has an open request for it") for run in digests if run in waiting]
        record_all(signer, "rerun request", planned, skipped, dry_run=dry_run)
    elif client and digests[0] in waiting:
        output.note("The runner has an open request for this run. To add another, use --again.")
        signer.show(Submitted(client.event(waiting[digests[0]])[1], new=False), "")
    else:
        signer.record(asked, digests[0], f"Rerun requested, open until {expires_at}.")


@rerun.command()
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
    if harness_files and environment and not (result or samples or values):
        original = original_of(run if signer.client else names[0], signer.client)
        files, place = list(map(InputFile, harness_files)), environment_in(environment)
        readings = [_read(file, original, choice, place) for file in files]
        if len(files) > 1 or _has_repeats(signer, run, request_id):
            record = _record_of(files, request_id, choice)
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


@rerun.command()
@click.argument("names", nargs=-1, required=True, metavar="[RUN] REQUEST")
@click.option("--reason", required=True, help="Why. It stays in the log beside the result.")
@signing_options
def void(signer: Signer, names: tuple[str, ...], reason: str) -> None:
    """Void a request's result, or close the request if it has none. Needs the role admin, and policy v3.

    Both stay visible. A confirmation that the result took away does not come back. Under a quorum, use --sign-only,
    and have other admins run `kiledger approve`.
    """
    run, request_id = event_of_run(names, signer.reader(), p.RerunRequested.TYPE)
    signer.record(p.RerunVoided(request=request_id, reason=reason), run, "The rerun is voided.")


rerun.add_command(work)
rerun.add_command(calibrate)
rerun.add_command(check)


@rerun.command("list")
@click.argument("run", required=False)
@click.option("--runner", metavar="KEY", help="Only this runner's requests.")
@click.option("--state", type=click.Choice(get_args(views.RerunState)))
@ledger_options
def list_reruns(target: Target, run: str | None, runner: str | None, state: str | None) -> None:
    """List rerun requests and their verdicts, for one run or for all."""
    client = target.connect()
    key_id = key_id_of(runner, client) if runner else None
    found = client.run_reruns(run_digest(run, client)) if run else client.reruns(runner=key_id, state=state)
    items = [each for each in found if key_id in (None, each.runner) and state in (None, each.state)]
    output.result(views.Page(items), lambda: rerun_table(items))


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
