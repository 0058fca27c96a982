"""The commands that follow a growing log: `mirror` and `monitor`."""

import time
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from cli import output
from cli.naming import key_id_of
from cli.options import (
    DEFAULT_URL,
    FOLDER,
    SECONDS,
    Target,
    include_option,
    ledger_options,
    log_key_option,
    parse_log_key,
    patience_option,
    url_option,
    witnesses_option,
)
from cli.output import counted
from cli.signing import private_key
from keys.encoding import to_base64
from kiledger.arguments import load_witnesses
from kiledger.client.trust import file_name, state_folder
from kiledger.names import run_digest
from kiledger.watch.monitor import Monitor, Notice, Watch, witnessed_so_far
from ledger.errors import Tampering, Unavailable
from ledger.files.atomic import write_atomically
from ledger.times import describe_lead, describe_span, now
from ledger.tlog.checkpoint import open_under_any
from ledger.witnesses.policy import Witnessed
from projections.changes import included

if TYPE_CHECKING:  # a mirror needs a database, which `monitor` loads only for --mirror
    from kiledger.watch.mirror import MirrorMonitor, MirrorPass

_once_option = click.option("--once", is_flag=True, help="Catch up, then exit.")
_interval_option = click.option("--interval", type=SECONDS, default=10, show_default=True, metavar="SECONDS")


@click.command()
@click.argument("folder", metavar="DIR", type=FOLDER)
@url_option
@log_key_option
@_once_option
@_interval_option
@click.option("--sign", "key_file", metavar="FILE", help="Act as an auditor: sign each correct seal with this key.")
@click.option("--name", metavar="NAME", help="With --sign: the name to sign under.")
@witnesses_option
@click.option("--artifacts", is_flag=True, help="Also copy the artifacts, into DIR/artifacts.")
@click.option("--database-url", metavar="URL", help="Keep the copy in PostgreSQL, in place of DIR/ledger.db.")
@patience_option
@output.json_option
def mirror(
    folder: Path,
    url: str | None,
    log_key: str | None,
    once: bool,
    interval: float,
    key_file: str | None,
    name: str | None,
    witnesses: str | None,
    artifacts: bool,
    database_url: str | None,
    retry_for: float,
) -> None:
    """Keep a verified copy of a ledger in DIR. Each pass fetches only the new events, and audits them.

    DIR is a data folder with no private key, for `show --data` or `serve --read-only`. If the log forks, rolls back or
    signs a false seal (a summary of all results), the proof is saved in DIR/evidence and the exit code is 1.
    """
    from kiledger.watch.mirror import Mirror

    if bool(key_file) != bool(name):
        raise click.UsageError("--sign FILE and --name NAME must be given together.")
    target = Target(url or DEFAULT_URL, None, parse_log_key(log_key) if log_key else None, retry_for)
    key = private_key(key_file, target) if key_file else None
    client = target.connect(check=False)
    copy = Mirror(
        folder, client, witnesses=witnesses, sign=key, name=name, database_url=database_url, artifacts=artifacts
    )
    last: MirrorPass | None = None

    def one_pass() -> None:
        nonlocal last
        with output.progress("Mirroring") as advance:
            done = copy.update(advance, await_witnesses=not once)
        is_same = last and (done.witnessed, done.warnings) == (last.witnessed, last.warnings)
        if done.appended or done.signed or not is_same:
            _show_pass(done, folder, once=once, has_witnesses=bool(witnesses))
        last = done

    _keep_following(one_pass, once=once, interval_s=interval, evidence=folder / "evidence")


def _show_pass(done: "MirrorPass", folder: Path, *, once: bool, has_witnesses: bool) -> None:
    def for_people() -> None:
        output.say(f"{folder} is sound at size {done.size:,}, with {counted(done.appended, 'new event')}.")
        seals = ", ".join(f"{size:,}{' (signed now)' * (size in done.signed)}" for size in done.seals)
        output.fields([("results root", to_base64(done.results_root)), ("correct seals, by size", seals or None)])

    reply = {"ok": True, **msgspec.to_builtins(done)}
    if output.wants_json() and not once:
        output.write_bytes(output.json_lines(reply))
    else:
        output.result(reply, for_people)
    output.warn_of_missing(done.missing_artifacts)
    for warning in done.warnings:
        output.note(f"warning: {warning}")
    if has_witnesses and done.lagging_at is None:
        output.note(_describe_witnessed(done.witnessed))


@click.command()
@_once_option
@click.option("--from-start", is_flag=True, help="Report from event 0, and not only what is new.")
@_interval_option
@click.option("--run", "--watch-run", "runs", multiple=True, metavar="RUN", help="Report only this run's events.")
@click.option("--watch-key", "keys", multiple=True, metavar="KEY", help="Report events by this key or about it.")
@include_option
@click.option(
    "--evidence", type=FOLDER, default="kiledger-evidence", show_default=True, metavar="DIR", help="Save forks here."
)
@click.option("--mirror", type=FOLDER, metavar="DIR", help="Keep a mirror here, so that only new events are replayed.")
@witnesses_option
@ledger_options
def monitor(
    target: Target,
    once: bool,
    from_start: bool,
    interval: float,
    runs: tuple[str, ...],
    keys: tuple[str, ...],
    include: tuple[str, ...],
    evidence: Path,
    mirror: Path | None,
    witnesses: str | None,
) -> None:
    """Follow a log, checking every event, and print changes to runs and keys.

    It goes on from where it last stopped. If the log forks or rolls back, it saves both signed checkpoints and exits 1.
    With --json it prints one object per line. Ranks need --run.
    """
    kinds = included(include, has_ranks=bool(runs), where="--include", needed="--run")
    client = target.connect(check=False)
    watched_runs = sorted(run_digest(name, client) for name in runs)
    watched_keys = sorted(key_id_of(name, client) for name in keys)
    # A replica may lag, so each address has its own bookmark. The client still checks that all show one history.
    address = target.home.database().name if target.home else client.http.url
    log_keys = [*client.previous_keys, client.log_key]
    watched = " ".join([address, *watched_runs, *watched_keys, *kinds])
    bookmark = client.file_named_by_key(lambda key: state_folder() / "monitors" / file_name(f"{key} {watched}"))
    bookmark.parent.mkdir(parents=True, exist_ok=True)
    seen = None
    if bookmark.exists():
        seen = open_under_any(bookmark.read_bytes().decode(errors="replace"), log_keys, str(bookmark))
    policy, start = load_witnesses(witnesses) if witnesses else None, None if from_start else seen
    follower: Monitor | MirrorMonitor
    if mirror:
        from kiledger.watch import mirror as mirroring

        watch = Watch(watched_runs, watched_keys, kinds)
        follower = mirroring.MirrorMonitor(mirroring.Mirror(mirror, client), watch, start)
    else:
        follower = Monitor(client, seen=start, runs=watched_runs, keys=watched_keys, include=kinds)
    said: dict[str, object] = {"seen": None if once else seen}

    def has_changed(topic: str, state: object) -> bool:
        before, said[topic] = said.get(topic, ...), state
        return state != before

    def one_pass() -> None:
        shortfall: list[str] = []
        witnessed = witnessed_so_far(client, policy, None if once else shortfall.append)
        if has_changed("shortfall", shortfall) and shortfall:
            output.note(f"warning: {shortfall[0]}")
        for notice in follower.poll():
            _show_notice(notice)
        if follower.seen and has_changed("seen", follower.seen):
            write_atomically(bookmark, follower.seen.text.encode())
            output.note(f"{client.log_key.name} is sound at size {follower.seen.size:,}.")
        if policy and has_changed("witnessed", (witnessed, follower.seen)):
            output.note(_describe_witnessed(witnessed[0] if witnessed else None))
        lead = describe_lead(follower.recorded_at, now())
        if has_changed("ahead", lead is not None) and lead:
            output.note(f"warning: {lead}")

    _keep_following(one_pass, once=once, interval_s=interval, evidence=evidence)


def _show_notice(notice: Notice) -> None:
    if output.wants_json():
        output.write_bytes(output.json_lines(notice))
    else:
        approved = f" (approved by {', '.join(map(output.short, notice.approved_by))})" * bool(notice.approved_by)
        output.say(f"{notice.recorded_at}  event {notice.index}  {notice.subject}  {notice.detail}{approved}")


def _keep_following(one_pass: Callable[[], None], *, once: bool, interval_s: float, evidence: Path) -> None:
    """Repeat `one_pass`, waiting out outages. If the log was tampered with, save the proof and stop."""
    while True:
        try:
            one_pass()
        except Tampering as fault:
            _save_evidence(fault, evidence)
            raise
        except Unavailable as outage:
            if once:
                raise
            output.note(f"warning: {outage}")
        if once:
            return
        time.sleep(interval_s)


def _describe_witnessed(witnessed: Witnessed | None) -> str:
    if witnessed is None:
        return "warning: the log shows no witnessed checkpoint, so other readers may be shown a different history"
    if witnessed.cosigned_at is None:
        return "The witness policy asks for no cosignature."
    age = describe_span(max(now() - datetime.fromisoformat(witnessed.cosigned_at), timedelta()))
    return f"Witnessed at size {witnessed.size:,} by {', '.join(witnessed.witnesses)}, {age} ago."


def _save_evidence(fault: Tampering, folder: Path) -> None:
    for name, text in fault.evidence.items():
        ending = "false.seal" if name == "seal" else f"{name}.checkpoint"
        file = folder / f"{file_name(''.join(fault.evidence.values()))[:8]}-{ending}"
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(file, text.encode())
        output.note(f"Saved the {'false seal' if name == 'seal' else f'{name} signed checkpoint'} to {file}")
