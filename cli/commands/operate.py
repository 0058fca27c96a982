"""`kiledger init`, `migrate`, `seal`, `rebuild` and `restore`: work on the database itself.

`kiledger confirm-time`.
"""

import sys
from datetime import datetime
from pathlib import Path

import click
import msgspec

from cli import output
from cli.options import data_folder, data_option, database_option, log_key_option, parse_log_key
from cli.output import counted
from keys.encoding import to_base64
from keys.note import VerifierKey
from kiledger.arguments import is_file
from ledger.errors import LedgerError
from ledger.files.source import InputFile
from ledger.store import revisions
from ledger.store.schema import metadata
from ledger.store.timekeeper import confirm_time as confirm
from ledger.times import describe_span, format_time, now
from projections.node import rebuild as rebuilding
from projections.node import sealing, setup
from projections.node.node import Node
from projections.verify.seal import open_seal
from projections.verify.summary import summarise

_LISTED = 200


@click.command()
@data_option
@database_option
@click.option(
    "--origin",
    required=True,
    envvar="KILEDGER_ORIGIN",
    metavar="NAME",
    help="The ledger's name for ever, such as ledger.example.org.",
)
@click.option("--exist-ok", is_flag=True, help="Succeed if this very ledger exists, after migrating it.")
@output.json_option
def init(data: Path | None, database_url: str | None, origin: str, exist_ok: bool) -> None:
    """Create a ledger: log.key, admin.key, the database and event 0. Prints the verifier key for readers to pin."""
    home = data_folder(data, database_url, needs_folder=True)
    created = not exist_ok or setup.needs_initialising(home)
    log_key = setup.initialise(home, origin) if created else setup.reopen(home, origin)

    def for_people() -> None:
        output.note(
            f"{'Created' if created else 'Found'} the ledger {origin} in {data}. Its verifier key, for readers to pin:"
        )
        output.say(str(log_key))
        if created:
            output.note(f"Back up {home.log_key_file}, and keep {home.admin_key_file} off the server.")
            output.note(f"Next: kiledger serve --data {data}")

    output.result({"origin": origin, "logKey": str(log_key), "data": str(data), "created": created}, for_people)


@click.command()
@data_option
@database_option
@click.option("--service-role", metavar="ROLE", help="Also give this PostgreSQL role what `serve` needs, and no more.")
@output.json_option
def migrate(data: Path | None, database_url: str | None, service_role: str | None) -> None:
    """Bring the database schema up to date, in one transaction. Signed bytes are never rewritten."""
    home = data_folder(data, database_url)
    if not database_url:
        home.require_ledger()
    with home.database() as database, output.progress("Indexing") as advance:
        before = rebuilding.migrate(database, advance)
        if service_role:
            revisions.grant_service_role(database, service_role, metadata.tables)
    changed = before != revisions.REVISION
    message = (
        f"Migrated to revision {revisions.REVISION}." if changed else f"The schema is up to date, at revision {before}."
    )
    output.result({"from": before, "revision": revisions.REVISION, "changed": changed}, lambda: output.say(message))


@click.command()
@data_option
@database_option
@click.option("--at", type=click.IntRange(1), metavar="SIZE", help="The log size to seal.  [default: the present]")
@output.json_option
def seal(data: Path | None, database_url: str | None, at: int | None) -> None:
    """Sign every run's level, rank and standing at one log size. A running node does this by itself."""
    with Node(data_folder(data, database_url, needs_folder=True)) as node:
        view = sealing.seal(node, at)
    made = open_seal(view.seal, node.log_key)
    members = {"runs": made.runs, "resultsRoot": made.results_root, "recordedAt": made.recorded_at}
    headline = f"Sealed {counted(made.runs, 'run')} at size {made.size:,}."
    output.result({**msgspec.to_builtins(view), **members}, lambda: output.say(headline))


@click.command()
@data_option
@database_option
@log_key_option
@click.option("--check", is_flag=True, help="Only name the rows that differ, and exit 1 if any do.")
@output.json_option
def rebuild(data: Path | None, database_url: str | None, log_key: str | None, check: bool) -> None:
    """Replay the log, with every check of an audit, and repair the projection tables where they differ.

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
        output.say(
            f"Differs from the log: {found}."
            if failed
            else f"Repaired {found}."
            if report.repaired
            else "The projections match the log."
        )
        output.fields(
            [
                ("size", f"{report.size:,}"),
                ("state digest", report.state_digest),
                ("results root", to_base64(report.results_root)),
            ]
        )

    output.result({"ok": not failed, **msgspec.to_builtins(report)}, for_people)
    if failed:
        sys.exit(1)


@click.command()
@click.argument("file")
@data_option
@database_option
@click.option(
    "--log-key",
    envvar="KILEDGER_LOG_KEY",
    metavar="FILE|KEY",
    help="The private log key, if it is not at DIR/log.key yet; or the verifier key, for a read-only copy.",
)
@output.json_option
def restore(file: str, data: Path | None, database_url: str | None, log_key: str | None) -> None:
    """Build a ledger in an empty database from an export, auditing it on the way.

    This is also how to move between SQLite and PostgreSQL. Restore only the newest export of a log that has
    stopped: appending to an older one forks it.
    """
    home, source = data_folder(data, database_url, needs_folder=True), InputFile(file)
    private = Path(log_key) if log_key and is_file(log_key) and "PRIVATE KEY" in InputFile(log_key).text() else None
    verifier = parse_log_key(log_key) if log_key and not private else None
    try:
        with output.progress("Restoring") as advance:
            replay, key = setup.restore(home, source, key_file=private, verifier=verifier, progress=advance)
    except LedgerError as error:
        raise (
            error.within(source.name) if error.where.startswith(("event", "line", "checkpoint")) else error
        ) from None
    summary = summarise(replay, key)

    def for_people() -> None:
        output.say(f"Restored {summary.origin}: {counted(summary.size, 'event')}.")
        output.fields([("state digest", summary.state_digest), ("log key", key)])
        if not home.has_log_key():
            output.say(f"Without {home.log_key_file} this copy can only be served with --read-only.")

    output.result({"ok": True, **msgspec.to_builtins(summary)}, for_people)


@click.command("confirm-time")
@data_option
@database_option
@click.option("--yes", is_flag=True, help="Do not ask.")
@output.json_option
def confirm_time(data: Path | None, database_url: str | None, yes: bool) -> None:
    """Tell a node that refuses with CLOCK_LEAP that its clock is right. Run it on that node; it holds for a day.

    The log's time can never be set back, so check the clock first.
    """
    home, moment = data_folder(data, database_url, needs_folder=True), now()
    with Node(home, read_only=True) as node, node.reading() as reader:
        last = reader.head.recorded_at
    span = describe_span(max(moment, datetime.fromisoformat(last)) - datetime.fromisoformat(last))
    output.note(f"This machine's clock reads {format_time(moment)}, {span} after the last event.")
    if not yes:
        click.confirm("Is that the true time?", abort=True, err=True)
    confirm(home.confirmed_time_file, moment)
    confirmed = {"confirmed": format_time(moment), "recordedAt": last}
    output.result(confirmed, lambda: output.say("Confirmed. This node will record the next event at its clock's time."))
