"""`kiledger rerun`."""

import os
import re
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, get_args

import click

from cli import output
from cli.commands.rechecking import check
from cli.commands.runner import work
from cli.inputs import manifests_in, only_manifest
from cli.measuring import choice_options, environment_in, original_of, reading_of, refuse_without_from
from cli.naming import key_id_of, request_of, run_digest
from cli.options import Target, ledger_options
from cli.signing import Signer, signing_options
from cli.values import fraction
from cli.wording import describe_level, rerun_table
from keys.dsse import Envelope
from kiledger.client.client import LedgerClient
from kiledger.harness.reading import Choice, Original
from kiledger.harness.results import completed_rerun, require_same_hardware
from kiledger.runner.proved import Forecast, ProvedRun
from ledger.events import predicates as p
from ledger.files.source import InputFile
from ledger.manifests.comparison import Primary, primary_measurement
from ledger.manifests.manifest import Manifest, parse_manifest
from ledger.strict_json import parse_json
from ledger.times import format_time, now
from projections import views

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


@click.group()
def rerun() -> None:
    """Controlled reruns: the only events that can raise an evidence level."""


@rerun.command()
@click.argument("run")
@click.option("--runner", required=True, metavar="KEY", help="The runner's name, key id or key file.")
@click.option(
    "--tolerance",
    type=fraction,
    metavar="FRACTION",
    default=0.05,
    show_default=True,
    help="How far the result may differ, up to 0.25 or 25%.",
)
@click.option(
    "--expires", default="7d", show_default=True, metavar="WHEN", help="A span such as 90m, 12h or 7d, or a time."
)
@signing_options
def request(signer: Signer, run: str, runner: str, tolerance: float, expires: str) -> None:
    """Announce a rerun and its tolerance before it is measured. Needs the role maintainer."""
    expires_at = _expiry(expires, _ledger_time(signer.client))
    predicate = p.RerunRequested(runner=key_id_of(runner, signer.client), tolerance=tolerance, expires_at=expires_at)
    signer.record(predicate, run_digest(run, signer.client), f"Rerun requested, open until {expires_at}.")


@rerun.command()
@click.argument("names", nargs=-1, metavar="REQUEST|RUN")
@click.option("--request", "request_name", metavar="EVENT", help="The request, in place of the argument.")
@click.option("--from", "harness_file", metavar="FILE", help="What the harness wrote, or plain samples.")
@click.option("--result", metavar="FILE", help="In place of --from: the rerun's BenchmarkRun, alone or in a bundle.")
@click.option("--environment", metavar="FILE", help="The ExecutionEnvironment that it was measured in.")
@click.option("--samples", metavar="FILE", help="With --result: a JSON array of the timings, in nanoseconds.")
@click.option("--dry-run", is_flag=True, help="Show the verdict that it would get, and send nothing.")
@choice_options
@signing_options
def submit(
    signer: Signer,
    names: tuple[str, ...],
    request_name: str | None,
    harness_file: str | None,
    result: str | None,
    environment: str | None,
    samples: str | None,
    dry_run: bool,
    choice: Choice,
) -> None:
    """Answer a request. The ledger, not the runner, computes the verdict.

    Name the request, or only the run if this key has one open request for it.
    """
    names += (request_name,) if request_name else ()
    if not names:
        raise click.UsageError("Give the request, or the run that it is for.")
    if dry_run and signer.client is None:
        raise click.UsageError("--dry-run reads the ledger, so it cannot go with --sign-only.")
    if not harness_file:
        refuse_without_from()
    run, request_id = request_of(names, signer.key.id, signer.client)
    if harness_file:
        environment = environment or os.environ.get("KILEDGER_ENVIRONMENT")
    if harness_file and environment and not (result or samples):
        original = original_of(run if signer.client else names[0], signer.client)
        predicate = _from_harness(InputFile(harness_file), original, choice, request_id, environment_in(environment))
    elif result and not harness_file:
        predicate = _from_manifests(result, environment, samples, request_id)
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


rerun.add_command(work)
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


def _ledger_time(client: LedgerClient | None) -> datetime:
    """Requests expire by the log's time, which never goes back and so can be ahead of the clock."""
    return max(now(), datetime.fromisoformat(client.ledger().recorded_at)) if client else now()


def _expiry(given: str, start: datetime) -> str:
    try:
        if span := re.fullmatch(r"([0-9]+) ?([smhd])", given):
            return format_time(start + timedelta(seconds=int(span[1]) * _SECONDS[span[2]]))
        moment = datetime.fromisoformat(given)
        return format_time(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        raise click.BadParameter(
            "must be a span such as 12h or 7d, or a time such as 2026-09-01T10:00:00Z", param_hint="--expires"
        ) from None


def _from_harness(
    file: InputFile, original: Original, choice: Choice, request_id: str, environment: Manifest
) -> p.RerunCompleted:
    reading = reading_of(file, original, choice)
    require_same_hardware(reading, environment, file.name)
    output.note(f"Read {reading.provenance}")
    for remark in reading.remarks:
        output.note(f"warning: {remark}")
    return completed_rerun(
        reading, original, request=request_id, environment=environment, file_digest=file.digest, moment=now()
    )


def _from_manifests(result: str, environment: str | None, samples: str | None, request_id: str) -> p.RerunCompleted:
    found = manifests_in([result])
    measured = only_manifest(found, "BenchmarkRun", result)
    place = environment_in(environment) if environment else only_manifest(found, "ExecutionEnvironment", result)
    timings = parse_json(InputFile(samples).read(), samples) if samples else None
    return p.RerunCompleted(request=request_id, run=measured.document, environment=place.document, samples_ns=timings)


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
