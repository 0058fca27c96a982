"""`kiledger rerun work`, which answers rerun requests with a harness."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import click
import msgspec
from msgspec.structs import replace

from cli import output
from cli.measuring import environment_in
from cli.options import SECONDS, Target, key_option, ledger_options, one_from_stdin
from cli.signing import PASSPHRASE_VARIABLE, private_key
from cli.wording import describe_deviation
from kiledger.arguments import is_file
from kiledger.client.trust import file_name, state_folder
from kiledger.runner.isolation import Isolation
from kiledger.runner.machine import Harness
from kiledger.runner.probe import environments_of, probe
from kiledger.runner.process import split_command, without_secrets
from kiledger.runner.spool import Spool
from kiledger.runner.worker import Delivery, Worker
from ledger.errors import LedgerError, Unavailable
from ledger.manifests.manifest import Manifest
from projections.explaining import CAUSES
from projections.replications import describe_differences


@click.command()
@click.option(
    "--exec",
    "command",
    required=True,
    metavar="COMMAND",
    help="Your harness. It gets the job file as its last argument, and no shell runs it.",
)
@click.option(
    "--environment",
    "environments",
    multiple=True,
    type=click.Path(allow_dash=True),
    envvar="KILEDGER_ENVIRONMENT",
    show_envvar=True,
    metavar="FILE",
    help="This machine's ExecutionEnvironment. If repeated, the one that fits each run is used.  [default: probed]",
)
@click.option("--isolate-user", metavar="NAME", help="Run kernels as this user, where namespaces are forbidden.")
@click.option("--require-isolation", is_flag=True, help="Leave requests open if kernels cannot be isolated.")
@click.option(
    "--check",
    metavar="COMMAND",
    help="Tests the machine before each job, and again after a result that speaks against the run.",
)
@click.option(
    "--max-failures",
    type=click.IntRange(1),
    default=3,
    show_default=True,
    metavar="N",
    help="Stop after this many unusable results in a row.",
)
@click.option("--once", is_flag=True, help="Answer the requests that are open now, then exit.")
@click.option("--timeout", type=SECONDS, default=3600, show_default=True, metavar="SECONDS", help="Time for one job.")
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
    command: str,
    environments: tuple[str, ...],
    isolate_user: str | None,
    require_isolation: bool,
    check: str | None,
    max_failures: int,
    once: bool,
    timeout: float,
    interval: float,
    spool: Path | None,
) -> None:
    """Answer this key's rerun requests with your harness. Needs the role runner.

    Each request is first proved against the log. Every outcome is signed, saved and submitted. A harness that exits
    with 75 did not measure, and its request stays open.
    """
    one_from_stdin([key_name, *environments])
    key = private_key(key_name, target)
    variables = _variables(key_name)
    first, *others = list(map(environment_in, environments)) or _probed(variables)
    checker = () if check is None else _split(check, "--check")
    harness = Harness(_split(command, "--exec"), variables, timeout, first, others, checker, max_failures)
    client = target.connect()
    spools = spool or state_folder() / "runner"
    kept = Spool(client.file_named_by_key(lambda log_key: spools / file_name(f"{log_key} {key.id}")))
    with kept.held():
        isolation = Isolation(hidden=_secrets(key_name, target, spools), user=isolate_user)
        harness = replace(harness, isolation=isolation, require_isolation=require_isolation or bool(isolate_user))
        worker = Worker(client, key, harness, kept, output.note)
        if not once:
            _keep_working(worker, interval)
        _work_once(worker, kept)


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
    if any(each.code != "NO_FIT" for each in left):  # the machine is at fault, and a scheduler should hear of it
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


def _probed(variables: dict[str, str]) -> list[Manifest]:
    if found := probe(variables):
        return environments_of(found)
    raise click.UsageError("Neither nvidia-smi nor rocm-smi shows a GPU here, so give --environment FILE.")


def _secrets(key_name: str | None, target: Target, spools: Path) -> list[Path]:
    """What no kernel may see, even if an adapter lets it read a folder above: keys, and every key's spool."""
    keys = [Path(key_name)] if key_name and is_file(key_name) else []
    keys += target.home.folder.glob("*.key") if target.home and target.home.folder else ()
    return [path.absolute() for path in (*keys, *(lock.parent for lock in spools.glob("*/lock")))]


def _variables(key_name: str | None) -> dict[str, str]:
    path = str(Path(key_name).absolute()) if key_name and is_file(key_name) else None
    return without_secrets(os.environ, set(filter(None, (key_name, path, os.environ.get(PASSPHRASE_VARIABLE)))))
