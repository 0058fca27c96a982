"""`kiledger mirror`."""

from pathlib import Path

import click
import msgspec

from cli import output
from cli.following import describe_witnessed, keep_following
from cli.options import (
    DEFAULT_URL,
    Target,
    log_key_option,
    parse_log_key,
    patience_option,
    url_option,
    witnesses_option,
)
from cli.output import counted
from cli.signing import private_key
from cli.values import SECONDS
from keys.encoding import to_base64
from kiledger.watch.mirror import Mirror, MirrorPass


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@url_option
@log_key_option
@click.option("--once", is_flag=True, help="Catch up, then exit.")
@click.option("--interval", type=SECONDS, default=10, show_default=True, metavar="SECONDS")
@click.option("--sign", "key_file", metavar="FILE", help="Be an auditor: sign the seals that the replay bears out.")
@click.option("--name", metavar="NAME", help="With --sign: the name to sign under.")
@witnesses_option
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
    database_url: str | None,
    retry_for: float,
) -> None:
    """Keep a verified copy of a ledger in DIR. Each pass takes only the new events, with every check of an audit.

    DIR is a data folder with no private key, for `show --data` or `serve --read-only`. On a fork, a rollback or a
    false seal, what the log signed is saved in DIR/evidence, and the exit code is 1.
    """
    if bool(key_file) != bool(name):
        raise click.UsageError("--sign FILE and --name NAME go together.")
    target = Target(url or DEFAULT_URL, None, parse_log_key(log_key) if log_key else None, retry_for)
    key = private_key(key_file, target) if key_file else None
    copy = Mirror(
        folder, target.connect(check=False), witnesses=witnesses, sign=key, name=name, database_url=database_url
    )
    last: MirrorPass | None = None

    def one_pass() -> None:
        nonlocal last
        with output.progress("Mirroring") as advance:
            done = copy.update(advance)
        if last is None or done.appended or done.signed or done.witnessed != last.witnessed:
            _show(done, folder, once=once, has_witnesses=bool(witnesses))
        last = done

    keep_following(one_pass, once=once, interval_s=interval, evidence=folder / "evidence")


def _show(done: MirrorPass, folder: Path, *, once: bool, has_witnesses: bool) -> None:
    def for_people() -> None:
        output.say(f"{folder} is sound at size {done.size:,}, with {counted(done.appended, 'new event')}.")
        seals = (f"{size:,}{' (signed now)' * (size in done.signed)}" for size in done.seals)
        output.fields(
            [("results root", to_base64(done.results_root)), ("true seals, by size", ", ".join(seals) or None)]
        )

    reply = {"ok": True, **msgspec.to_builtins(done)}
    if output.wants_json() and not once:
        output.write_bytes(msgspec.json.encode(reply) + b"\n")
    else:
        output.result(reply, for_people)
    if has_witnesses:
        output.note(describe_witnessed(done.witnessed))
