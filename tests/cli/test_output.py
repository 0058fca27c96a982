"""How tables and errors are printed."""

import sys

import pytest

from cli import output
from ledger.errors import Forbidden, Invalid, Tampering

HEADINGS = [">Rank", "Run", "Title"]
TITLE = "a [bold]long[/bold] title " * 8 + "ends"


def test_a_piped_table_has_one_plain_line_for_each_row(capsys):
    output.table(HEADINGS, [(1, "8f038b46aaaa", TITLE), (10, None, "two\nlines \x1b[2J"), (100, "b", None)])
    heading, _, *rows = capsys.readouterr().out.splitlines()
    assert heading == "Rank  Run           Title"
    assert rows == [f"   1  8f038b46aaaa  {TITLE}", r"  10                two ⏎ lines \x1b[2J", " 100  b"]


@pytest.mark.parametrize(("columns", "indent"), [(60, 20), (30, 4)])
def test_on_a_terminal_only_the_last_column_wraps(capsys, monkeypatch, columns, indent):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    output.table(HEADINGS, [(1, "8f038b46aaaa", TITLE)])
    first, *rest = capsys.readouterr().out.split("─\n")[1].splitlines()
    assert first.startswith("   1  8f038b46aaaa") and max(map(len, [first, *rest])) <= columns
    assert {len(line) - len(line.lstrip()) for line in rest} == {indent}
    assert " ".join([first, *rest]).split()[2:] == TITLE.split()


@pytest.mark.parametrize(
    ("error", "command"),
    [
        (Forbidden("QUORUM_NOT_MET", "this act", "needs 2 admins"), "`kiledger approve FILE`"),
        (Invalid("TYPE_NOT_IN_FORCE", "predicateType", "policy v1 has no such event"), "`kiledger upgrade --to v3`"),
    ],
)
def test_a_refusal_is_followed_by_what_to_type(capsys, error, command):
    output.show_error(error, "envelope 2")
    told, advice = capsys.readouterr().err.splitlines()
    assert told == f"error: envelope 2: {error}" and command in advice


@pytest.mark.parametrize(
    "error",
    [
        Tampering("QUORUM_NOT_MET", "event 7", "needs 2 admins"),
        Forbidden("QUORUM_NOT_MET", "this act", "Have other admins run `kiledger approve rekey/act.json`"),
        Forbidden("NOT_ALLOWED", "--key", "is not an admin's"),
    ],
)
def test_no_advice_follows_a_failed_audit_or_an_error_that_has_its_own(capsys, error):
    output.show_error(error)
    assert capsys.readouterr().err == f"error: {error}\n"
