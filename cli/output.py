"""Prints results to standard output and everything else to standard error.

Control characters are escaped, so that text from a ledger cannot send commands to the terminal.
"""

import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Final, NoReturn, TypeVar

import click
import msgspec

from ledger.errors import LedgerError, NeedsUpgrade, Refusal, Unavailable, Unreadable

F = TypeVar("F", bound=Callable[..., Any])

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_EXIT_CODES = {Unreadable: 2, NeedsUpgrade: 2, Unavailable: 3}
# The client needs a URL even for a ledger that --data opens in this process. No message shows it.
LOCAL_URL: Final = "http://data-folder"
_LONGEST_PLACE: Final = 1000
# The library says what is wrong, and knows nothing of commands. This adds what to type, by the refusal's code.
ADVICE: Final = {
    "QUORUM_NOT_MET": "Write the event to a file with --sign-only -o FILE, unless you have already. Other admins then "
    "run `kiledger approve FILE`, and you send that same file with `kiledger submit FILE`.",
    "TYPE_NOT_IN_FORCE": "An admin must run `kiledger upgrade --to v3` first.",
    "NOT_A_REPRODUCTION": "To file it anyway, give that kind with --kind.",
    "UNKNOWN_REQUEST": "`kiledger rerun list` shows the requests.",
    "NO_RESULT": "`kiledger rerun list` shows the requests.",
}


def json_option(command: F) -> F:
    def remember(context: click.Context, _: object, wanted: bool) -> None:
        context.meta["json"] = wanted

    option = click.option("--json", is_flag=True, expose_value=False, callback=remember, help="Print JSON.")
    return option(command)


def wants_json() -> bool:
    context = click.get_current_context(silent=True)
    return bool(context and context.meta.get("json"))


def result(value: Any, for_people: str | Callable[[], None]) -> None:
    """Print `value` if --json was given. Otherwise print the line `for_people`, or call it."""
    if wants_json():
        write_bytes(indented_json(value))
    elif isinstance(for_people, str):
        say(for_people)
    else:
        for_people()


def indented_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"


def json_lines(*values: object) -> bytes:
    return b"".join(msgspec.json.encode(value) + b"\n" for value in values)


def write_bytes(data: bytes) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def safe(text: object) -> str:
    return _CONTROLS.sub(lambda control: control[0].encode("unicode_escape").decode(), str(text))


def one_line(text: object) -> str:
    """Line breaks are shown as ⏎, so that a user's text cannot pass for a line of our own output."""
    return safe(text).replace("\n", " ⏎ ")


def say(text: str = "") -> None:
    print(one_line(text), flush=True)


def note(text: str) -> None:
    print(one_line(_without_local_url(text)), file=sys.stderr, flush=True)


def _without_local_url(text: str) -> str:
    return text.replace(f"{LOCAL_URL}/", "the data folder's /").replace(LOCAL_URL, "the data folder")


def show_error(error: LedgerError, about: str = "") -> None:
    note(f"error: {about and f'{about}: '}{error}")
    # The same codes occur when an audit finds that a log broke a rule, and no command mends that. An error that names
    # a command, as those of `rekey` and of older servers do, already says how to go on.
    if isinstance(error, Refusal) and error.code in ADVICE and "`kiledger " not in error.why:
        note(ADVICE[error.code])


def fail(error: LedgerError, **done: Any) -> NoReturn:
    """Print the error and exit. With --json, the output also has `done`: what the command achieved before failing."""
    if len(error.where) > _LONGEST_PLACE:  # a mistaken argument, such as a file's contents in place of its name
        error.where = error.where[:80] + "…"
    show_error(error)
    result(failure(error) | done, lambda: None)
    sys.exit(exit_code(error))


def failure(error: LedgerError) -> dict[str, Any]:
    """The error as --json gives it."""
    members = {"code": error.code, "where": error.where, "detail": error.why}
    clean = {name: _without_local_url(text).encode(errors="replace").decode() for name, text in members.items()}
    evidence = {"evidence": found} if (found := getattr(error, "evidence", None)) else {}
    return {"ok": False, "error": clean, **evidence}


def exit_code(error: LedgerError) -> int:
    return next((code for kind, code in _EXIT_CODES.items() if isinstance(error, kind)), 1)


def file_error(cause: OSError) -> Unreadable:
    return Unreadable("FILE_ERROR", str(cause.filename or "file"), cause.strerror or str(cause))


def warn_of_missing(artifacts: list[str]) -> None:
    if artifacts:
        listed = ", ".join(map(short, artifacts[:10])) + ", …" * bool(artifacts[10:])
        note(f"warning: the bytes of {counted(len(artifacts), 'published artifact')} are not held: {listed}")


def short(digest: str) -> str:
    """The start of a digest, which every command accepts in place of the whole."""
    return digest.removeprefix("sha256:")[:12]


def minute(timestamp: str) -> str:
    return timestamp[:16].replace("T", " ")


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def fields(rows: Iterable[tuple[str, object]]) -> None:
    """Print labelled values, leaving out None. Lines are never wrapped, so that digests can be copied."""
    shown = [(label, value) for label, value in rows if value is not None]
    width = max(len(label) for label, _ in shown)
    for label, value in shown:
        say(f"{label:<{width}}  {value}")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str = "None.") -> None:
    """Print columns, aligned right if the heading starts with `>`. In a pipe, each row is one line.

    On a terminal the last column wraps, or goes below its row if it has no room. `rich.table` cannot do that, and takes
    20 times as long: about a second for each 1,000 rows.
    """
    import shutil
    import textwrap

    body = [["" if cell is None else one_line(cell) for cell in row] for row in rows]
    if not body:
        say(empty)
        return
    lines = [[heading.lstrip(">") for heading in headings], *body]
    *widths, last = (max(map(len, column)) for column in zip(*lines, strict=True))
    screen = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    indent = sum(widths) + 2 * len(widths)
    below = screen - indent < min(last, 24)
    for number, cells in enumerate(lines):
        columns = zip(headings, cells, widths, strict=False)
        start = "".join(f"{cell:{'>' if heading[0] == '>' else '<'}{width}}  " for heading, cell, width in columns)
        if below:
            say(start.rstrip())
        margin = " " * (4 if below else indent)
        wrapped = textwrap.wrap(cells[-1], screen, initial_indent=margin if below else start, subsequent_indent=margin)
        for line in wrapped or [start] * (not below):
            say(line.rstrip())
        if number == 0:
            say("─" * min(screen, indent + last, 120))


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Show a bar on a terminal, or else a line every 10 s. Yields `advance(done, total)`; a total of 0 is unknown."""
    if not sys.stderr.isatty():
        yield _every(10, lambda done, total: note(f"{label}: {done:,}" + (f" of {total:,}" if total else "")))
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(safe(label)), total=None)
        yield _every(0.1, lambda done, total: bar.update(task, completed=done, total=total or None))


def _every(seconds: float, show: Callable[[int, int], None]) -> Callable[[int, int], None]:
    due = time.monotonic() + seconds

    def report(done: int, total: int) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = now + seconds
            show(done, total)

    return report
