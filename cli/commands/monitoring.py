"""`kiledger monitor`."""

import time
from pathlib import Path

import click
import msgspec

from cli import output
from cli.naming import key_id_of, run_digest
from cli.options import Target, ledger_options
from cli.values import SECONDS
from kiledger.client.trust import file_name, state_folder
from kiledger.watch.monitor import Monitor, Notice
from ledger.clocks import describe_lead
from ledger.errors import Tampering, Unavailable
from ledger.files.atomic import write_atomically
from ledger.times import now
from ledger.tlog.checkpoint import open_checkpoint


@click.command()
@click.option("--once", is_flag=True, help="Catch up, then exit.")
@click.option("--from-start", is_flag=True, help="Report from event 0, and not only what is new.")
@click.option("--interval", type=SECONDS, default=10, show_default=True, metavar="SECONDS")
@click.option(
    "--run",
    "--watch-run",
    "runs",
    multiple=True,
    metavar="RUN",
    help="Report all that touches this run, and nothing else.",
)
@click.option(
    "--watch-key", "keys", multiple=True, metavar="KEY", help="Report all that this key signs or that is done to it."
)
@click.option(
    "--evidence",
    type=click.Path(file_okay=False, path_type=Path),
    default="kiledger-evidence",
    show_default=True,
    metavar="DIR",
    help="Where to save the two checkpoints of a fork.",
)
@ledger_options
def monitor(
    target: Target,
    once: bool,
    from_start: bool,
    interval: float,
    runs: tuple[str, ...],
    keys: tuple[str, ...],
    evidence: Path,
) -> None:
    """Follow a log, checking every event, and print level changes, grants and revocations.

    It goes on from where it last stopped. On a fork or a rollback it saves both signed checkpoints and exits 1.
    With --json it prints one object a line.
    """
    client = target.connect(check=False)
    watched_runs = sorted(run_digest(name, client) for name in runs)
    watched_keys = sorted(key_id_of(name, client) for name in keys)
    # A replica may lag, so each address has its own. The client still holds them all to one history.
    address = target.home.database().name if target.home else client.http.url
    bookmark = (
        state_folder() / "monitors" / file_name(" ".join([str(client.log_key), address, *watched_runs, *watched_keys]))
    )
    bookmark.parent.mkdir(parents=True, exist_ok=True)
    seen = (
        open_checkpoint(bookmark.read_bytes().decode(errors="replace"), client.log_key, str(bookmark))
        if bookmark.exists()
        else None
    )
    follower = Monitor(client, seen=None if from_start else seen, runs=watched_runs, keys=watched_keys)
    warned_of_lead = False
    while True:
        try:
            for notice in follower.poll():
                _show(notice)
        except Tampering as fault:
            _save_evidence(fault, evidence)
            raise
        except Unavailable as outage:
            if once:
                raise
            output.note(f"warning: {outage}")
        if follower.seen and (once or follower.seen != seen):
            seen = follower.seen
            write_atomically(bookmark, seen.text.encode())
            output.note(f"{client.log_key.name} is sound at size {seen.size:,}.")
        lead = describe_lead(follower.recorded_at, now()) if follower.recorded_at else None
        if lead and not warned_of_lead:
            output.note(f"warning: {lead}")
        warned_of_lead = lead is not None
        if once:
            return
        time.sleep(interval)


def _show(notice: Notice) -> None:
    if output.wants_json():
        output.write_bytes(msgspec.json.encode(notice) + b"\n")
    else:
        output.say(f"{notice.recorded_at}  event {notice.index}  {notice.subject}  {notice.detail}")


def _save_evidence(fault: Tampering, folder: Path) -> None:
    for name, text in fault.evidence.items():
        file = folder / f"{file_name(''.join(fault.evidence.values()))[:8]}-{name}.checkpoint"
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(file, text.encode())
        output.note(f"Saved the {name} signed checkpoint to {file}")
