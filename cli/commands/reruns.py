"""`kiledger rerun`."""

import re
from datetime import UTC, datetime, timedelta
from typing import get_args

import click

from cli import output
from cli.inputs import manifests_in
from cli.naming import event_of_run, key_id_of, run_digest
from cli.options import Target, ledger_options
from cli.signing import Signer, signing_options
from cli.wording import describe_level, rerun_table
from ledger.errors import Unreadable
from ledger.events import predicates as p
from ledger.files.found import Found
from ledger.files.source import InputFile
from ledger.manifests.manifest import Manifest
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
    "--tolerance", type=float, default=0.05, show_default=True, help="How far the result may differ, up to 0.25."
)
@click.option(
    "--expires", default="7d", show_default=True, metavar="WHEN", help="A span such as 90m, 12h or 7d, or a time."
)
@signing_options
def request(signer: Signer, run: str, runner: str, tolerance: float, expires: str) -> None:
    """Announce a rerun and its tolerance before it is measured. Needs the role maintainer."""
    expires_at = _expiry(expires)
    predicate = p.RerunRequested(runner=key_id_of(runner, signer.client), tolerance=tolerance, expires_at=expires_at)
    signer.record(predicate, run_digest(run, signer.client), f"Rerun requested, open until {expires_at}.")


@rerun.command()
@click.argument("names", nargs=-1, required=True, metavar="[RUN] REQUEST")
@click.option("--result", required=True, metavar="FILE", help="The rerun's BenchmarkRun, alone or in a bundle.")
@click.option("--environment", metavar="FILE", help="Its ExecutionEnvironment, if that is not in the bundle.")
@click.option("--samples", metavar="FILE", help="A JSON array of the timings, in nanoseconds.")
@signing_options
def submit(signer: Signer, names: tuple[str, ...], result: str, environment: str | None, samples: str | None) -> None:
    """Answer a request. The ledger, not the runner, computes the verdict."""
    run, request_id = event_of_run(names, signer.client)
    found = manifests_in([result])
    measured = _only(found, "BenchmarkRun", result)
    place = _only(manifests_in([environment]) if environment else found, "ExecutionEnvironment", environment or result)
    timings = parse_json(InputFile(samples).read(), samples) if samples else None
    predicate = p.RerunCompleted(
        request=request_id, run=measured.document, environment=place.document, samples_ns=timings
    )
    client, submitted = signer.client, signer.send(predicate, run)
    if client is None or submitted is None:
        return
    answered = next(each for each in client.run_reruns(run) if each.request == request_id)
    view = client.run(run)

    def verdict() -> None:
        output.say()
        rerun_table([answered], view.primary.unit if view.primary else None)
        output.say(f"The run is now {describe_level(view.evidence.level, view.evidence.contested)}.")

    extra = {"verdict": answered.verdict, "deviation": answered.deviation, "level": view.evidence.level}
    signer.show(submitted, "Result recorded.", verdict, **extra)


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


def _expiry(given: str) -> str:
    try:
        if span := re.fullmatch(r"([0-9]+) ?([smhd])", given):
            return format_time(now() + timedelta(seconds=int(span[1]) * _SECONDS[span[2]]))
        moment = datetime.fromisoformat(given)
        return format_time(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        raise click.BadParameter(
            "must be a span such as 12h or 7d, or a time such as 2026-09-01T10:00:00Z", param_hint="--expires"
        ) from None


def _only(found: list[Found], kind: str, file: str) -> Manifest:
    matching = {each.manifest.digest: each.manifest for each in found if each.manifest.kind == kind}
    if len(matching) != 1:
        raise Unreadable("NOT_ONE_MANIFEST", file, f"must hold one {kind}, but holds {len(matching)}")
    return next(iter(matching.values()))
