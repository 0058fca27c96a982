"""`kiledger confirm-time`."""

from datetime import datetime
from pathlib import Path

import click

from cli import output
from cli.options import data_folder, data_option, database_option
from ledger.clocks import describe_span
from ledger.store.timekeeper import confirm_time as confirm
from ledger.times import format_time, now
from projections.node.node import Node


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
