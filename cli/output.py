"""Results to standard output, everything else to standard error. Users' text cannot steer the terminal."""

import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

import click
import msgspec

from ledger.errors import LedgerError, NeedsUpgrade, Unavailable, Unreadable

F = TypeVar("F", bound=Callable[..., Any])

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_EXIT_CODES = {Unreadable: 2, NeedsUpgrade: 2, Unavailable: 3}


def json_option(command: F) -> F:
    def remember(context: click.Context, _: object, wanted: bool) -> None:
        context.meta["json"] = wanted

    return click.option("--json", is_flag=True, expose_value=False, callback=remember, help="Print JSON for programs.")(
        command
    )


def wants_json() -> bool:
    context = click.get_current_context(silent=True)
    return bool(context and context.meta.get("json"))


def result(value: Any, for_people: Callable[[], None]) -> None:
    if wants_json():
        write_bytes(msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n")
    else:
        for_people()


def write_bytes(data: bytes) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def safe(text: object) -> str:
    return _CONTROLS.sub(lambda control: control[0].encode("unicode_escape").decode(), str(text))


def one_line(text: object) -> str:
    """For users' text among our own lines, where a line break could pose as one of them."""
    return safe(text).replace("\n", " ⏎ ")


def say(text: str = "") -> None:
    print(one_line(text), flush=True)


def note(text: str) -> None:
    print(one_line(text), file=sys.stderr, flush=True)


def fail(error: LedgerError, **done: Any) -> NoReturn:
    """`done` is what the command had achieved by then, for --json."""
    note(f"error: {error}")
    if wants_json():
        members = {"code": error.code, "where": error.where, "detail": error.why}
        clean = {name: text.encode(errors="replace").decode() for name, text in members.items()}
        result(
            {
                "ok": False,
                "error": clean,
                **({"evidence": found} if (found := getattr(error, "evidence", None)) else {}),
                **done,
            },
            lambda: None,
        )
    sys.exit(next((code for kind, code in _EXIT_CODES.items() if isinstance(error, kind)), 1))


def short(digest: str) -> str:
    """Enough of a digest to give back to any command."""
    return digest.removeprefix("sha256:")[:12]


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def fields(rows: Iterable[tuple[str, object]]) -> None:
    """Labelled values, without those that are None. Never wrapped, so that digests can be copied."""
    shown = [(label, value) for label, value in rows if value is not None]
    width = max(len(label) for label, _ in shown)
    for label, value in shown:
        say(f"{label:<{width}}  {value}")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str = "None.") -> None:
    """A heading that starts with `>` is aligned right. The last column wraps, or goes below where it has no room."""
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
        for line in textwrap.wrap(
            cells[-1], screen, initial_indent=margin if below else start, subsequent_indent=margin
        ) or [start] * (not below):
            say(line.rstrip())
        if number == 0:
            say("─" * min(screen, indent + last, 120))


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function of (done, total); a total of 0 is unknown. A bar on a terminal, else a line every 10 s."""
    if not sys.stderr.isatty():
        yield _every(10, lambda done, total: note(f"{label}: {done:,}" + (f" of {total:,}" if total else "")))
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(safe(label).replace("[", r"\["), total=None)
        yield _every(0.1, lambda done, total: bar.update(task, completed=done, total=total or None))


def _every(seconds: float, show: Callable[[int, int], None]) -> Callable[[int, int], None]:
    due = time.monotonic() + seconds

    def report(done: int, total: int) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = now + seconds
            show(done, total)

    return report
