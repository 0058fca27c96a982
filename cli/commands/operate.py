"""The commands that work on the database itself: `init`, `migrate`, `seal`, `rebuild`, `confirm-time`."""

import sys
from datetime import datetime
from pathlib import Path

import click
import msgspec

from cli import output
from cli.options import data_folder, folder_options, log_key_option, parse_log_key
from cli.output import counted
from keys.encoding import to_base64
from keys.note import VerifierKey
from ledger.events.predicates import KNOWN_POLICIES
from ledger.store import revisions
from ledger.store.schema import metadata
from ledger.store.timekeeper import confirm_time as confirm
from ledger.times import describe_span, format_time, now
from projections.node import rebuild as rebuilding
from projections.node import sealing, setup
from projections.node.node import Node
from projections.verify.seal import open_seal

_LISTED = 200


@click.command()
@folder_options
@click.option(
    "--origin", required=True, envvar="KILEDGER_ORIGIN", metavar="NAME", help="Its permanent name, such as a domain."
)
@click.option("--exist-ok", is_flag=True, help="If a ledger with this name is there, migrate it and succeed.")
@click.option(
    "--policy",
    type=click.Choice(KNOWN_POLICIES),
    default="v1",
    show_default=True,
    help="Start under this policy. v3 is the newest.",
)
def init(data: Path | None, database_url: str | None, origin: str, exist_ok: bool, policy: str) -> None:
    """Create a ledger: log.key, admin.key, the database and event 0. Prints the verifier key for readers to pin."""
    home = data_folder(data, database_url, needs_folder=True)
    created = not exist_ok or setup.needs_initialising(home)
    log_key = setup.initialise(home, origin, policy=policy) if created else setup.reopen(home, origin)

    def for_people() -> None:
        verb = "Created" if created else "Found"
        output.note(f"{verb} the ledger {origin} in {data}. Its verifier key, for readers to pin:")
        output.say(str(log_key))
        if created:
            output.note(f"Back up {home.log_key_file}, and keep {home.admin_key_file} off the server.")
            output.note(f"Next: kiledger serve --data {data}")

    output.result({"origin": origin, "logKey": str(log_key), "data": str(data), "created": created}, for_people)


@click.command()
@folder_options
@click.option("--service-role", metavar="ROLE", help="Also give this PostgreSQL role what `serve` needs, and no more.")
def migrate(data: Path | None, database_url: str | None, service_role: str | None) -> None:
    """Bring the database schema up to date, in one transaction. Signed bytes are never rewritten."""
    home = data_folder(data, database_url)
    if not database_url:
        home.require_ledger()
    with home.database() as database, output.progress("Indexing") as advance:
        before = rebuilding.migrate(database, advance)
        if service_role:
            revisions.grant_service_role(database, service_role, metadata.tables)
    latest = revisions.REVISION
    done = "The schema is up to date, at" if before == latest else "Migrated to"
    output.result({"from": before, "revision": latest, "changed": before != latest}, f"{done} revision {latest}.")


@click.command()
@folder_options
@click.option("--at", type=click.IntRange(1), metavar="SIZE", help="The log size to seal.  [default: the present]")
def seal(data: Path | None, database_url: str | None, at: int | None) -> None:
    """Make a seal: one signature over every run's level, rank and standing. A running server does this by itself."""
    with Node(data_folder(data, database_url, needs_folder=True)) as node:
        view = sealing.seal(node, at)
    made = open_seal(view.seal, node.log_key)
    members = {"runs": made.runs, "resultsRoot": made.results_root, "recordedAt": made.recorded_at}
    headline = f"Sealed {counted(made.runs, 'run')} at size {made.size:,}."
    output.result({**msgspec.to_builtins(view), **members}, headline)


@click.command()
@folder_options
@log_key_option
@click.option("--check", is_flag=True, help="Only name the rows that differ, and exit 1 if any do.")
def rebuild(data: Path | None, database_url: str | None, log_key: str | None, check: bool) -> None:
    """Audit the log, recompute the tables that are derived from it (the projections), and repair rows that differ.

    The server may keep running. Readers see the old rows until the repair commits, and writers wait for it.
    """
    home = data_folder(data, database_url)
    with Node(home, read_only=True) as node, output.progress("Replaying") as advance:
        trusted = parse_log_key(log_key) if log_key else node.log_key
        if not log_key and home.has_log_key() and not home.private_half(trusted):
            trusted = VerifierKey(node.origin, home.read_log_key().public)
        report = (rebuilding.check if check else rebuilding.rebuild)(node.database, trusted, advance)
    failed = check and bool(report.tables)

    def for_people() -> None:
        for each in report.differences[:_LISTED]:
            output.say(f"{each.table}, event {each.index}{each.about and f', {each.about}'}: {each.problem}")
        if report.differing > _LISTED:
            output.say(f"and {report.differing - _LISTED:,} more; --json lists up to {rebuilding.MAX_NAMED:,}")
        found = f"{counted(report.differing, 'row')} in {', '.join(report.tables)}"
        sound = f"Repaired {found}." if report.repaired else "The projections match the log."
        output.say(f"Differs from the log: {found}." if failed else sound)
        root = to_base64(report.results_root)
        output.fields([("size", f"{report.size:,}"), ("state digest", report.state_digest), ("results root", root)])

    output.result({"ok": not failed, **msgspec.to_builtins(report)}, for_people)
    if failed:
        sys.exit(1)


@click.command("confirm-time")
@folder_options
@click.option("--yes", is_flag=True, help="Do not ask.")
def confirm_time(data: Path | None, database_url: str | None, yes: bool) -> None:
    """Tell a node that refuses with CLOCK_LEAP that its clock is right. Run this on that node. It lasts a day.

    The log's time can never be set back, so check the clock first.
    """
    home, moment = data_folder(data, database_url, needs_folder=True), now()
    with Node(home, read_only=True) as node, node.reading() as reader:
        last = reader.head.recorded_at
    span = describe_span(max(moment, datetime.fromisoformat(last)) - datetime.fromisoformat(last))
    output.note(f"This machine's clock reads {format_time(moment)}, {span} after the last event.")
    if not yes:
        click.confirm("Is that time correct?", abort=True, err=True)
    confirm(home.confirmed_time_file, moment)
    confirmed = {"confirmed": format_time(moment), "recordedAt": last}
    output.result(confirmed, "Confirmed. This node will record the next event at its clock's time.")
