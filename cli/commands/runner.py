"""`kiledger rerun work`, which answers rerun requests with a harness, and `rerun calibrate`, which tries one out."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from functools import wraps
from pathlib import Path
from typing import Any, NoReturn

import click
import msgspec
from msgspec.structs import replace

from cli import output
from cli.measuring import environments_option, stated_or_probed
from cli.options import SECONDS, Target, key_option, ledger_options, one_from_stdin
from cli.signing import PASSPHRASE_VARIABLE, private_key
from cli.wording import describe_deviation
from kiledger.arguments import is_file
from kiledger.client.trust import file_name, state_folder
from kiledger.names import run_digest
from kiledger.runner.calibration import WANTED_CHANCE, calibration_of, measure_often
from kiledger.runner.isolation import Isolation
from kiledger.runner.job import ProvedRun
from kiledger.runner.machine import Harness, Machine
from kiledger.runner.process import split_command, without_secrets
from kiledger.runner.spool import Spool
from kiledger.runner.worker import Delivery, Worker
from ledger.durations import show_quantity
from ledger.errors import LedgerError, Unavailable
from projections.explaining import CAUSES
from projections.replications import describe_differences


class _HarnessFlags(msgspec.Struct, frozen=True):
    command: str
    environments: tuple[str, ...]
    isolate_user: str | None
    require_isolation: bool
    check: str | None
    timeout: float

    def harness(self, key_name: str | None) -> Harness:
        """No variable that the harness inherits holds the key of that name."""
        variables = _variables(key_name)
        first, *others = stated_or_probed(self.environments, variables)
        return Harness(
            _split(self.command, "--exec"),
            variables,
            self.timeout,
            first,
            others,
            check=() if self.check is None else _split(self.check, "--check"),
            isolation=Isolation(user=self.isolate_user),
            require_isolation=self.require_isolation or bool(self.isolate_user),
        )


def _harness_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags that say how to measure. The command receives them as `flags`."""

    @click.option(
        "--exec",
        "command",
        required=True,
        metavar="COMMAND",
        help="Your harness. It gets the job file as its last argument, and no shell runs it.",
    )
    @environments_option
    @click.option("--isolate-user", metavar="NAME", help="Run kernels as this user, where namespaces are forbidden.")
    @click.option("--require-isolation", is_flag=True, help="Measure nothing if kernels cannot be isolated.")
    @click.option(
        "--check",
        metavar="COMMAND",
        help="Tests the machine before each job, and again after a result that speaks against the run.",
    )
    @click.option(
        "--timeout", type=SECONDS, default=3600, show_default=True, metavar="SECONDS", help="Time for one measurement."
    )
    @wraps(command)
    def run(**given: Any) -> None:
        flags = _HarnessFlags(**{name: given.pop(name) for name in _HarnessFlags.__struct_fields__})
        command(flags=flags, **given)

    return run


@click.command()
@_harness_options
@click.option(
    "--max-failures",
    type=click.IntRange(1),
    default=3,
    show_default=True,
    metavar="N",
    help="Stop after this many unusable results in a row.",
)
@click.option("--once", is_flag=True, help="Answer the requests that are open now, then exit.")
@click.option("--interval", type=SECONDS, default=10, show_default=True, metavar="SECONDS", help="Time between polls.")
@click.option(
    "--spool",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where jobs and signed results are kept.  [default: under KILEDGER_STATE]",
)
@key_option
@ledger_options
def work(
    target: Target,
    key_name: str | None,
    flags: _HarnessFlags,
    max_failures: int,
    once: bool,
    interval: float,
    spool: Path | None,
) -> None:
    """Answer this key's rerun requests with your harness. Needs the role runner.

    Each request is first proved against the log. Each repeat runs the harness anew. Every outcome is signed, saved
    and submitted. A harness that exits with 75 did not measure, and its request stays open.
    """
    one_from_stdin([key_name, *flags.environments])
    key, harness = private_key(key_name, target), flags.harness(key_name)
    client = target.connect()
    spools = spool or state_folder() / "runner"
    kept = Spool(client.file_named_by_key(lambda log_key: spools / file_name(f"{log_key} {key.id}")))
    with kept.held():
        harness = replace(_hiding_secrets(harness, key_name, target, spools), max_failures=max_failures)
        worker = Worker(client, key, harness, kept, output.note)
        if not once:
            _keep_working(worker, interval)
        _work_once(worker, kept)


@click.command()
@click.argument("run")
@_harness_options
@click.option("--times", type=click.IntRange(3, 1000), default=10, show_default=True, metavar="N", help="How often.")
@ledger_options
def calibrate(target: Target, run: str, flags: _HarnessFlags, times: int) -> None:
    """Measure a run several times, and print the repeats and tolerance that this machine needs. Signs nothing."""
    one_from_stdin([run, *flags.environments])
    key_name = os.environ.get("KILEDGER_KEY")
    harness = _hiding_secrets(flags.harness(key_name), key_name, target, state_folder() / "runner")
    client, values = target.connect(), []
    proved = ProvedRun(client, run_digest(run, client))
    for value in measure_often(Machine(harness, output.note), proved, times, output.note):
        values.append(value)
        output.note(f"Measurement {len(values)} of {times}: {show_quantity(value, 'ns')}")
    found = calibration_of(values)

    def for_people() -> None:
        median, lowest, highest = (show_quantity(each, "ns") for each in (found.median_ns, min(values), max(values)))
        output.say(f"The median is {median}, from {lowest} to {highest}. The spread is {found.spread:.1%}.")
        if found.repeats:
            output.say(f"Request reruns on this machine with: --repeats {found.repeats} --tolerance {found.tolerance}")
            output.say(f"If the noise is normal, they confirm a true figure at least {WANTED_CHANCE:.0%} of the time.")
        else:
            output.say("This machine is too noisy for any repeats and tolerance. Lock its clocks, and stop other work.")

    output.result(found, for_people)


def _work_once(worker: Worker, kept: Spool) -> None:
    deliveries: list[Delivery] = []
    try:
        for delivery in _announced(worker):
            deliveries.append(delivery)
    except LedgerError as error:
        if isinstance(error, Unavailable) and kept.unsent():
            error.why += f"; the signed result is kept in {kept.folder}, and running this again sends it"
        output.fail(error, **_summary(deliveries, worker))
    left = list(worker.backlog.left.values())

    def for_people() -> None:
        if left or not deliveries:
            output.say(f"Left {output.counted(len(left), 'request')} open." if left else "No open requests.")

    output.result(_summary(deliveries, worker), for_people)
    if any(each.problem for each in deliveries):
        sys.exit(1)
    if kept.unpublished() or any(each.code != "NO_FIT" for each in left):  # a scheduler should hear of these
        sys.exit(3)


def _keep_working(worker: Worker, interval: float) -> NoReturn:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # unwinds, which stops a harness in good order
    output.note(f"Waiting for requests; polling every {interval:g} s.")
    reachable = True
    while True:
        try:
            for delivery in _announced(worker):
                if output.wants_json():
                    output.write_bytes(msgspec.json.encode(_as_json(delivery)) + b"\n")
            reachable = True
        except Unavailable as outage:
            if reachable:
                output.note(f"warning: {outage}; signed results are kept, and will be sent")
            reachable = False
        time.sleep(interval)


def _announced(worker: Worker) -> Iterator[Delivery]:
    for delivery in worker.work():
        request, rerun = output.short(delivery.request), delivery.rerun
        if delivery.problem:
            output.note(f"error: request {request}: the result was refused: {delivery.problem.detail}")
        elif rerun and not output.wants_json():
            reasons = filter(None, (CAUSES.get(rerun.cause or ""), describe_deviation(rerun.deviation)))
            output.say(f"Request {request}, run {output.short(rerun.run)}: {rerun.verdict} ({', '.join(reasons)})")
            if rerun.software_differences:
                output.note(f"warning: its software differs: {describe_differences(rerun.software_differences)}")
        yield delivery


def _summary(deliveries: list[Delivery], worker: Worker) -> dict[str, Any]:
    left = list(worker.backlog.left.values())
    return {"items": list(map(_as_json, deliveries)), **({"leftOpen": left} if left else {})}


def _as_json(delivery: Delivery) -> Any:
    return delivery.rerun or {"request": delivery.request, "problem": delivery.problem}


def _split(command: str, flag: str) -> list[str]:
    try:
        return split_command(command)
    except ValueError as cause:
        reason = str(cause)
        raise click.BadParameter(reason[0].lower() + reason[1:], param_hint=flag) from None


def _hiding_secrets(harness: Harness, key_name: str | None, target: Target, spools: Path) -> Harness:
    """No kernel may see a key or any key's spool, even if an adapter lets it read a folder above."""
    keys = [Path(key_name)] if key_name and is_file(key_name) else []
    keys += target.home.folder.glob("*.key") if target.home and target.home.folder else ()
    hidden = [path.absolute() for path in (*keys, *(lock.parent for lock in spools.glob("*/lock")))]
    return replace(harness, isolation=replace(harness.isolation, hidden=hidden))


def _variables(key_name: str | None) -> dict[str, str]:
    path = str(Path(key_name).absolute()) if key_name and is_file(key_name) else None
    return without_secrets(os.environ, set(filter(None, (key_name, path, os.environ.get(PASSPHRASE_VARIABLE)))))
