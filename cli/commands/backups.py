"""`kiledger backup` and `restore`."""

from pathlib import Path
from typing import Any

import click
import msgspec

from cli import output
from cli.options import FOLDER, Target, artifacts_option, data_folder, folder_options, ledger_options, parse_log_key
from cli.output import counted
from kiledger import backup as backups
from kiledger.arguments import is_file
from ledger.errors import LedgerError
from ledger.files.source import InputFile
from ledger.store.artifacts import ArtifactStore
from projections.node import setup
from projections.node.folder import DataFolder
from projections.verify.summary import summarise


@click.command()
@click.argument("folder", metavar="DIR", type=FOLDER)
@ledger_options
def backup(target: Target, folder: Path) -> None:
    """Copy all but the private keys into DIR: the log, seals, cosignatures and artifacts. The server may keep running.

    Run it again to bring DIR up to date. It keeps the signatures that DIR has, and refuses to replace a backup with a
    log that does not extend it.
    """
    with output.progress("Copying artifacts") as advance:
        contents = backups.back_up(target.connect(), folder, advance)
    if target.home:
        backups.copy_witness_policy(target.home, DataFolder(folder))
    output.result(contents, f"{folder} holds {counted(contents.size, 'event')}, {_describe(contents)}.")
    output.warn_of_missing(contents.missing_artifacts)


@click.command()
@click.argument("file", metavar="BACKUP|EXPORT")
@folder_options
@click.option(
    "--log-key",
    envvar="KILEDGER_LOG_KEY",
    metavar="FILE|KEY",
    help="The private log key, if it is not at DIR/log.key yet; or the verifier key, for a read-only copy.",
)
@artifacts_option
def restore(file: str, data: Path | None, database_url: str | None, log_key: str | None, artifacts: str | None) -> None:
    """Build a ledger in an empty database from a backup's folder or from an export, auditing it on the way.

    This is also how to move between SQLite and PostgreSQL. Stop the old server and use its newest backup,
    because appending to an older one would fork the log.
    """
    home, folder = data_folder(data, database_url, needs_folder=True), Path(file)
    store, lines, reply = ArtifactStore(artifacts or home.artifacts_folder), list[str](), dict[str, Any]()
    if not folder.is_dir():
        reply = _restore_log(home, InputFile(file), log_key)
    else:
        if not backups.holds_its_log(home, folder) or setup.is_unfinished(home):
            reply = _restore_log(home, InputFile(folder / backups.EXPORT), log_key)
        with output.progress("Restoring artifacts") as advance:
            contents = backups.restore_the_rest(home, folder, store, advance)
        if not home.witness_policy():
            backups.copy_witness_policy(DataFolder(folder), home)
        reply |= msgspec.to_builtins(contents)
        lines.append(f"With it are {_describe(contents)}.")
        output.warn_of_missing(contents.missing_artifacts)
    if not home.has_log_key():
        lines.append(f"Without {home.log_key_file} this copy can only be served with --read-only.")

    def for_people() -> None:
        output.say(f"Restored {reply.get('origin', 'the ledger')}: {counted(reply['size'], 'event')}.")
        output.fields([("state digest", reply.get("stateDigest")), ("log key", reply.get("logKey"))])
        for line in lines:
            output.say(line)

    output.result({"ok": True, **reply}, for_people)


def _restore_log(home: DataFolder, source: InputFile, log_key: str | None) -> dict[str, Any]:
    private = Path(log_key) if log_key and is_file(log_key) and "PRIVATE KEY" in InputFile(log_key).text() else None
    verifier = parse_log_key(log_key) if log_key and not private else None
    try:
        with output.progress("Restoring") as advance:
            replay, key = setup.restore(home, source, key_file=private, verifier=verifier, progress=advance)
    except LedgerError as error:
        is_in_file = error.where.startswith(("event", "line", "checkpoint"))
        raise (error.within(source.name) if is_in_file else error) from None
    return {**msgspec.to_builtins(summarise(replay, key)), "logKey": str(key)}


def _describe(contents: backups.Contents) -> str:
    return f"{counted(contents.seals, 'seal')} and {counted(contents.artifacts, 'artifact')}"
