"""`kiledger monitor`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from cli import output
from cli.following import describe_witnessed, keep_following
from cli.naming import key_id_of, run_digest
from cli.options import Target, ledger_options, witnesses_option
from cli.values import SECONDS
from kiledger.arguments import load_witnesses
from kiledger.client.client import LedgerClient
from kiledger.client.trust import file_name, state_folder
from kiledger.watch.monitor import Monitor, Notice
from kiledger.watch.notices import Watch
from ledger.clocks import describe_lead
from ledger.files.atomic import write_atomically
from ledger.times import now
from ledger.tlog.checkpoint import Checkpoint, open_under_any

if TYPE_CHECKING:
    from kiledger.watch.mirror_monitor import MirrorMonitor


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
@click.option(
    "--mirror",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Keep a mirror here, and follow through it. Only new events are then replayed.",
)
@witnesses_option
@ledger_options
def monitor(
    target: Target,
    once: bool,
    from_start: bool,
    interval: float,
    runs: tuple[str, ...],
    keys: tuple[str, ...],
    evidence: Path,
    mirror: Path | None,
    witnesses: str | None,
) -> None:
    """Follow a log, checking every event, and print changes of level, dispute and standing, and acts on keys.

    It goes on from where it last stopped. On a fork or a rollback it saves both signed checkpoints and exits 1.
    With --json it prints one object a line.
    """
    client = target.connect(check=False)
    watched_runs = sorted(run_digest(name, client) for name in runs)
    watched_keys = sorted(key_id_of(name, client) for name in keys)
    # A replica may lag, so each address has its own. The client still holds them all to one history.
    address = target.home.database().name if target.home else client.http.url
    log_keys = [*client.previous_keys, client.log_key]
    watched = " ".join([address, *watched_runs, *watched_keys])
    bookmark = client.file_named_by_key(lambda key: state_folder() / "monitors" / file_name(f"{key} {watched}"))
    bookmark.parent.mkdir(parents=True, exist_ok=True)
    seen = (
        open_under_any(bookmark.read_bytes().decode(errors="replace"), log_keys, str(bookmark))
        if bookmark.exists()
        else None
    )
    policy = load_witnesses(witnesses) if witnesses else None
    follower = _follower(client, mirror, Watch(watched_runs, watched_keys), None if from_start else seen)
    said: dict[str, object] = {"seen": None if once else seen}

    def is_news(topic: str, state: object) -> bool:
        before, said[topic] = said.get(topic, ...), state
        return state != before

    def one_pass() -> None:
        witnessed = client.witnessed(policy) if policy else None
        for notice in follower.poll():
            _show(notice)
        if follower.seen and is_news("seen", follower.seen):
            write_atomically(bookmark, follower.seen.text.encode())
            output.note(f"{client.log_key.name} is sound at size {follower.seen.size:,}.")
        if policy and is_news("witnessed", (witnessed, follower.seen)):
            output.note(describe_witnessed(witnessed[0] if witnessed else None))
        lead = describe_lead(follower.recorded_at, now())
        if is_news("ahead", lead is not None) and lead:
            output.note(f"warning: {lead}")

    keep_following(one_pass, once=once, interval_s=interval, evidence=evidence)


def _follower(
    client: LedgerClient, mirror: Path | None, watch: Watch, seen: Checkpoint | None
) -> "Monitor | MirrorMonitor":
    if mirror is None:
        return Monitor(client, seen=seen, runs=watch.runs, keys=watch.keys)
    from kiledger.watch.mirror import Mirror  # only a copy needs a database
    from kiledger.watch.mirror_monitor import MirrorMonitor

    return MirrorMonitor(Mirror(mirror, client), watch, seen)


def _show(notice: Notice) -> None:
    if output.wants_json():
        output.write_bytes(msgspec.json.encode(notice) + b"\n")
    else:
        approved = f" (approved by {', '.join(map(output.short, notice.approved_by))})" * bool(notice.approved_by)
        output.say(f"{notice.recorded_at}  event {notice.index}  {notice.subject}  {notice.detail}{approved}")
