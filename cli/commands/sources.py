"""`kiledger check-source`."""

import sys

import click

from cli import output
from cli.measuring import choice_options, figure_table, names_file, original_of
from cli.options import LEDGER_PARAMETERS, Target, key_option, ledger_options, one_from_stdin, typed_among
from cli.signing import private_key
from keys.ed25519 import PrivateKey
from kiledger.client.client import LedgerClient, Submitted
from kiledger.harness import sources
from kiledger.harness.reading import Choice
from ledger.events.predicates import SourceChecked
from ledger.files.source import InputFile


@click.command("check-source")
@click.argument("run")
@click.argument("file")
@click.option("--record", is_flag=True, help="Sign the outcome into the log. Needs the role ingester.")
@choice_options
@key_option
@ledger_options
def check_source(target: Target, run: str, file: str, record: bool, choice: Choice, key_name: str | None) -> None:
    """Recompute a run's figures from the source file that it cites. Exits with 1 if any differs.

    FILE is a KernelBench timing file, a SOL-ExecBench leaderboard reply, traces, or GPU Mode's output or dataset
    rows. If RUN is a file too, this works offline unless you give --record, --url or --data.
    """
    one_from_stdin([run, file, key_name])
    key = private_key(key_name, target) if record else None
    client = target.connect() if record or not names_file(run) or typed_among(*LEDGER_PARAMETERS) else None
    original, source = original_of(run, client), InputFile(file)
    check = sources.check_source(source.text(), source.name, original, choice)
    for remark in check.remarks:
        output.note(f"warning: {remark}")
    differences = check.differences
    checked = SourceChecked(
        snapshot_digest=source.digest, outcome="differs" if differences else "matches", differences=differences or None
    )
    recorded = _record_once(client, checked, original.run.digest, key) if client and key else None

    def for_people() -> None:
        output.say(f"{check.format}: {check.entry}")
        figure_table(check.figures, "Run", "Source")
        count = output.counted(len(check.figures), "figure")
        output.say(
            f"The source differs in {len(differences)} of {count}."
            if differences
            else f"The source matches in all {count}."
        )
        if recorded:
            output.say(f"{'Recorded' if recorded.new else 'Already in the log'} at index {recorded.receipt.index}.")

    summary = {
        "run": original.run.digest,
        "format": check.format,
        "entry": check.entry,
        "snapshotDigest": source.digest,
        "outcome": checked.outcome,
        "differences": differences,
        "figures": check.figures,
        "warnings": check.remarks,
        **({"receipt": recorded.receipt, "new": recorded.new} if recorded else {}),
    }
    output.result(summary, for_people)
    if differences:
        sys.exit(1)


def _record_once(client: LedgerClient, checked: SourceChecked, run: str, key: PrivateKey) -> Submitted:
    """A nightly check of an unchanged file adds nothing to this key's last one."""
    own = [item for item in client.history(run) if (item.type, item.signer) == (checked.TYPE, key.id)]
    said = {"snapshotDigest": checked.snapshot_digest, "outcome": checked.outcome}
    if own and said.items() <= own[-1].details.items():
        return Submitted(client.event(own[-1].event)[1], new=False)
    return client.record(checked, subject=run, key=key)
