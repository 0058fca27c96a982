"""The command that saves citations for a paper: `cite`."""

import shlex
from pathlib import Path

import click
import msgspec

from cli import output
from cli.options import FOLDER, Target, auditor_option, ledger_options, quorum_option, witnesses_option
from cli.wording import cited_table
from kiledger import citing
from kiledger.arguments import load_auditors


@click.command()
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.option("-o", "--output", "folder", required=True, type=FOLDER, metavar="DIR", help="A new or empty folder.")
@click.option("--link", metavar="URL", help="The ledger's public address, for the entries' links.  [default: --url]")
@auditor_option
@quorum_option
@witnesses_option
@click.option("--size", type=click.IntRange(1), metavar="N", help="Use the seal that was made at this log size.")
@ledger_options
def cite(
    target: Target,
    runs: tuple[str, ...],
    folder: Path,
    link: str | None,
    auditors: tuple[str, ...],
    quorum: int | None,
    witnesses: str | None,
    size: int | None,
) -> None:
    """Write references.bib, results.csv, and each run's certificate and evidence dossier, all at one seal.

    The seal is the newest that the auditors and witnesses cover. A RUN of - reads one name a line from standard input.
    Anyone can check the folder with `kiledger verify DIR`, which needs no server.
    """
    keys, client = load_auditors(auditors, quorum, "--auditor"), target.connect()
    link = link or (None if target.home else client.http.url)
    with output.progress("Citing") as advance:
        cited = citing.cite(
            client,
            runs,
            folder,
            link=link,
            auditors=keys,
            quorum=quorum,
            witnesses=witnesses,
            size=size,
            progress=advance,
        )
    for warning in cited.warnings:
        output.note(f"warning: {warning}")

    def for_people() -> None:
        count = output.counted(len(cited.runs), "run")
        output.say(f"Wrote {folder}: {count}, sealed at size {cited.size:,}, as of {cited.recorded_at}.")
        cited_table(cited.runs)
        given = [("--log-key", client.log_key), *(("--auditor", each) for each in auditors)]
        given += [("--quorum", quorum), ("--witnesses", witnesses)]
        flags = [str(word) for flag, value in given if value for word in (flag, value)]
        output.say(f"Check it offline with: {shlex.join(['kiledger', 'verify', str(folder), *flags])}")

    output.result({"folder": str(folder), **msgspec.to_builtins(cited), "logKey": str(client.log_key)}, for_people)
