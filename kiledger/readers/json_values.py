"""The JSON values in a program's output: one document, JSON Lines, or either of them among log lines."""

import json
import re
from typing import Any

from ledger.errors import LedgerError, Malformed, Unreadable
from ledger.limits import SAFE_INTEGER
from ledger.strict_json import parse_json, too_deep

# A log line may open with a bracket too ("[Eval] done", "[2/5] nvcc", "[1] 4242"), but not like this.
_START = re.compile(r'^[ \t]*(?=\{\s*"|\[\s*[{"]|\[\s*-?[0-9][0-9.eE+-]*\s*(?:,|\][ \t]*$))', re.MULTILINE)
_NEXT_ON_LINE = re.compile(r'[ \t]*(?=\{\s*")')
_STRING_OR_WEB_SPACE = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|\xa0')
# Only finds where a value ends; the strict parser then reads it.
_SCANNER = json.JSONDecoder(parse_int=str)


def json_values(text: str, *, member: str | None = None) -> list[tuple[int, Any]]:
    """Each value with its first line. NaN and Infinity are let through, and `100.0` becomes `100`.

    A value that starts and then breaks off is an error, never skipped as if it were a log line. Nor is an object
    that has `member` skipped for having text before it on its line.
    """
    text = with_plain_spaces(text)
    starts = re.compile(rf'{_START.pattern}|(?=\{{\s*"{member}"\s*:)', re.MULTILINE) if member else _START
    found, position, line = [], 0, 1
    while start := (position and _NEXT_ON_LINE.match(text, position)) or starts.search(text, position):
        _require_absent(member, text[position : start.end()], line)
        line += text.count("\n", position, start.end())
        position = end_of_value(text, start.end(), line)
        try:
            found.append((line, _whole_numbers(parse_json(text[start.end() : position].encode(), "", allow_nan=True))))
        except Malformed as error:
            raise Unreadable(error.code, f"the JSON from line {line}", error.why) from None
        except LedgerError as error:
            raise error.within(f"line {line}") from None
        line += text.count("\n", start.end(), position)
    _require_absent(member, text[position:], line)
    if not found and (opening := re.match(r"\s*(?=[{\[])", text)):
        end_of_value(text, opening.end(), 1)  # raises an error that says what is wrong
    return found


def json_line(line: bytes, number: int) -> Any:
    """Parse one line of a JSON Lines file, which may hold nothing but JSON."""
    try:
        return parse_json(line, f"line {number}")
    except Malformed as error:
        why = error.why.replace(" at line 1 column ", " at column ")
        if not line.lstrip().startswith(b"{"):
            why = "is not a JSON object, as every line of this file must be; remove it, or copy the whole row"
        raise Malformed(error.code, error.where, why) from None


def is_one_value(text: str) -> bool:
    try:
        _SCANNER.decode(with_plain_spaces(text))
    except (json.JSONDecodeError, RecursionError):
        return False
    return True


def with_plain_spaces(text: str) -> str:
    """Browsers put no-break spaces between JSON's tokens. Inside a string they are content, and stay."""
    return _STRING_OR_WEB_SPACE.sub(lambda found: found[1] or " ", text) if "\xa0" in text else text


def end_of_value(text: str, start: int, line: int) -> int:
    try:
        return _SCANNER.raw_decode(text, start)[1]
    except json.JSONDecodeError as cause:
        raise Unreadable("MALFORMED_JSON", f"line {cause.lineno}", _explain(cause)) from None
    except RecursionError:
        raise too_deep(f"line {line}") from None


def _require_absent(member: str | None, skipped: str, line: int) -> None:
    if member and (stray := re.search(rf'"{member}"\s*:', skipped)):
        line += skipped.count("\n", 0, stray.start())
        raise Unreadable("MALFORMED_JSON", f"line {line}", "has JSON after other text; start it on a line of its own")


def _explain(cause: json.JSONDecodeError) -> str:
    before, after = cause.doc[max(0, cause.pos - 40) : cause.pos], cause.doc[cause.pos : cause.pos + 40]
    if not after.strip() or (cause.msg.startswith("Unterminated") and "\n" not in cause.doc[cause.pos :].strip()):
        return "the JSON stops before its end; copy or save the whole of it"
    if re.search(r"\d,$", before) and after[:1].isdigit():
        return "a number has a comma in it; write it with a decimal point and no thousands separator"
    if after[0] in "“”":
        return "has a curly quote where JSON needs a straight one"
    if after[0] == "'":
        return "has a single quote where JSON needs a double one"
    if after.startswith(("//", "/*", "#")):
        return "has a comment, which JSON does not allow; remove it"
    if re.match(r",\s*[\]}]", after if after[0] == "," else before.rstrip()[-1:] + after):
        return "has a comma before a closing bracket; remove it"
    return f"is not valid JSON: {cause.msg.lower().removesuffix(' at')} at column {cause.colno}"


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole_numbers(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) <= SAFE_INTEGER else value
