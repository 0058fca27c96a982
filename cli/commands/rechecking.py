"""`kiledger rerun check`."""

import sys

import click

from cli import output
from cli.measuring import choice_options, figure_table
from cli.naming import answered_request
from cli.options import Target, ledger_options, one_from_stdin
from cli.wording import rerun_table
from kiledger.harness.reading import Choice
from kiledger.harness.rechecking import recheck
from kiledger.runner.proved import ProvedRun
from ledger.files.source import InputFile
from ledger.manifests.benchmarks import BenchmarkRun
from ledger.manifests.comparison import primary_measurement


@click.command()
@click.argument("name", metavar="REQUEST")
@click.argument("file")
@choice_options
@ledger_options
def check(target: Target, name: str, file: str, choice: Choice) -> None:
    """Hold a harness's raw output to the digest in a signed result, and recompute its value. Needs no key.

    REQUEST is the request or its result, or the run if it has one result. Exits with 1 if anything differs.
    """
    one_from_stdin([name, file])
    client, raw = target.connect(), InputFile(file)
    run, request = answered_request(name, client)
    proved = ProvedRun(client, run)
    rerun, result = proved.result(request)
    checked = recheck(result.spec_as(BenchmarkRun), raw, proved.original, choice)
    differing = [each.name for each in checked.figures if not each.same]
    for remark in checked.remarks:
        output.note(f"warning: {remark}")

    def for_people() -> None:
        primary = primary_measurement(proved.original.spec)
        rerun_table([rerun], primary.unit if primary else None)
        output.say()
        figure_table(checked.figures, "Signed", "File")
        if "digest" in differing:
            output.say("The signed result does not name this file. Saving a file again can change its bytes.")
        else:
            output.say(f"The signed result {'does not follow' if differing else 'follows'} from this file.")

    figures = [
        {"name": each.name, "signed": each.run, "file": each.source, "same": each.same} for each in checked.figures
    ]
    output.result({"ok": not differing, "rerun": rerun, "figures": figures, "warnings": checked.remarks}, for_people)
    if differing:
        sys.exit(1)
