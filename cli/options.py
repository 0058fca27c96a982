"""The flags that several commands share, and the parsing of their values."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from functools import partial, wraps
from math import isnan
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import click
import msgspec
from click.core import ParameterSource

from cli.output import LOCAL_URL, json_option
from keys.note import VerifierKey
from kiledger.arguments import load_log_key
from ledger.durations import parse_typed_duration_ns
from ledger.errors import Invalid
from ledger.files.source import STDIN
from ledger.times import format_time

if TYPE_CHECKING:
    from kiledger.client.client import LedgerClient
    from projections.node.folder import DataFolder

DEFAULT_URL: Final = "http://127.0.0.1:8000"
LEDGER_PARAMETERS: Final = ("url", "data", "database_url")


class _Seconds(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        seconds = super().convert(value, param, ctx)
        return self.fail("must be a number", param, ctx) if isnan(seconds) else seconds


_SECONDS_IN: Final = {"s": 1, "m": 60, "h": 3600, "d": 86400}
SECONDS: Final = _Seconds(0, 10**7, min_open=True)
SECONDS_OR_NONE: Final = _Seconds(0, 10**7)
FOLDER: Final = click.Path(file_okay=False, path_type=Path)
FILE: Final = click.Path(dir_okay=False, path_type=Path)


def fraction(given: str | float) -> float:
    """Parse `0.05` or `5%`."""
    text = str(given).strip()
    try:
        value = float(f"{text[:-1].strip()}e-2" if text.endswith("%") else text)
    except ValueError:
        value = -1
    if not 0 <= value <= 1:
        raise ValueError("must be a fraction such as 0.05, or a percentage such as 5%")
    return value


def duration_ns(given: str) -> int:
    try:
        return parse_typed_duration_ns(given, "")
    except Invalid as error:
        raise ValueError(error.why) from None


def span(given: str) -> timedelta:
    """Parse `90s`, `12h` or `7d`."""
    if (found := re.fullmatch(r"([0-9]+) ?([smhd])", given)) is None:
        raise ValueError("must be a span such as 12h or 7d")
    try:
        return timedelta(seconds=int(found[1]) * _SECONDS_IN[found[2]])
    except OverflowError:
        raise ValueError("is too long a span") from None


def expiry(given: str, start: datetime) -> str:
    try:
        if given.endswith(tuple(_SECONDS_IN)):
            return format_time(start + span(given))
        moment = datetime.fromisoformat(given)
        return format_time(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        why = "must be a span such as 12h or 7d, or a time such as 2026-09-01T10:00:00Z"
        raise click.BadParameter(why, param_hint="--expires") from None


# A flag that can also be set by an environment variable.
setting = partial(click.option, show_envvar=True)

url_option = setting(
    "--url", envvar="KILEDGER_URL", metavar="URL", help=f"The ledger's server.  [default: {DEFAULT_URL}]"
)
key_option = setting("--key", "key_name", envvar="KILEDGER_KEY", metavar="FILE", help="Your private key.")
log_key_option = setting(
    "--log-key", envvar="KILEDGER_LOG_KEY", metavar="KEY", help="The log's verifier key, or a file that holds it."
)
data_option = setting("--data", envvar="KILEDGER_DATA", type=FOLDER, metavar="DIR", help="The ledger's data folder.")
database_option = setting(
    "--database-url", envvar="KILEDGER_DATABASE_URL", metavar="URL", help="Use PostgreSQL in place of DIR/ledger.db."
)
artifacts_option = setting(
    "--artifacts", metavar="URL", envvar="KILEDGER_ARTIFACTS", help="A folder or s3://BUCKET.  [default: DIR/artifacts]"
)
license_option = click.option(
    "--license", "licence", metavar="ID", help="Such as Apache-2.0. Use NOASSERTION if no licence is stated."
)
auditor_option = click.option(
    "--auditor", "auditors", multiple=True, metavar="VKEY", help="An auditor's verifier key or its file. Repeatable."
)
quorum_option = click.option(
    "--quorum", type=click.IntRange(1), metavar="N", help="How many of the auditors must have signed.  [default: all]"
)
witnesses_option = click.option("--witnesses", metavar="FILE", help="A C2SP tlog-policy file that names the witnesses.")
include_option = click.option(
    "--include", multiple=True, metavar="KIND", help="Add any of rank, correction, report and note, or all."
)
at_option = click.option(
    "--at", metavar="SIZE|DATE", help="Use the ledger as it was at a log size, a time, or the end of a UTC day."
)
dry_run_option = click.option("--dry-run", is_flag=True, help="Show what would be recorded, and send nothing.")
patience_option = setting(
    "--retry-for",
    envvar="KILEDGER_RETRY_FOR",
    type=SECONDS_OR_NONE,
    default=30,
    metavar="SECONDS",
    help="How long to keep trying during an outage.  [default: 30]",
)


class Target(msgspec.Struct, frozen=True):
    """The ledger that a command works on: a server, or with `home` a data folder opened in this process."""

    url: str
    home: "DataFolder | None"
    log_key: VerifierKey | None
    patience_s: float

    def connect(self, *, check: bool = True) -> "LedgerClient":
        """Open a client until the command ends. With `check`, the log must extend the last checkpoint seen."""
        from kiledger.client.client import LedgerClient
        from kiledger.client.trust import state_folder

        new_client = partial(LedgerClient, log_key=self.log_key, patience_s=self.patience_s)
        if self.home:
            from cli.local import LocalTransport

            client = new_client(LOCAL_URL, transport=LocalTransport(self.home))
        else:
            client = new_client(self.url, state=state_folder())
        click.get_current_context().with_resource(client)
        if check:
            client.checkpoint()
        return client


def folder_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --data, --database-url and --json, for a command that works on the database itself."""
    return data_option(database_option(json_option(command)))


def ledger_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags that choose a ledger, and --json. The command receives them as `target`."""

    @wraps(command)
    def run(
        url: str | None, data: Path | None, database_url: str | None, log_key: str | None, retry_for: float, **rest: Any
    ) -> None:
        typed = typed_among(*LEDGER_PARAMETERS)
        # A flag overrides a variable. If both are flags, or both are variables, the URL is used.
        local = bool(data or database_url) and (not url or (bool(typed) and "url" not in typed))
        home = data_folder(data, database_url) if local else None
        command(target=Target(url or DEFAULT_URL, home, parse_log_key(log_key) if log_key else None, retry_for), **rest)

    for option in (json_option, patience_option, database_option, data_option, log_key_option, url_option):
        run = option(run)
    return run


def typed_among(*names: str) -> list[str]:
    """The parameters among `names` that were typed as flags, and did not come from a variable or a default."""
    context = click.get_current_context()
    return [name for name in names if context.get_parameter_source(name) is ParameterSource.COMMANDLINE]


def one_from_stdin(names: Iterable[str | None]) -> None:
    if sum(name == STDIN for name in names) > 1:
        raise click.UsageError("Only one file can come from standard input.")


def data_folder(data: Path | None, database_url: str | None, *, needs_folder: bool = False) -> "DataFolder":
    from projections.node.folder import DataFolder

    if data is None and (needs_folder or not database_url):
        raise click.UsageError("Give the ledger's folder as --data DIR, or set KILEDGER_DATA.")
    return DataFolder(data, database_url)


def parse_log_key(given: str) -> VerifierKey:
    return load_log_key(given, "--log-key")


def required_log_key(log_key: str | None) -> VerifierKey:
    if not log_key:
        raise click.UsageError(
            "Give the log's verifier key, from a source you trust, as --log-key or KILEDGER_LOG_KEY."
        )
    return parse_log_key(log_key)
