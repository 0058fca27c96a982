"""The note and report forms: their fields, what is wrong with an entry, and the command that would file it."""

import shlex
from collections.abc import Mapping
from typing import Final, Literal, NamedTuple, get_args

import msgspec

from ledger.durations import NS_PER_UNIT, UNIT_SLIP, parse_typed_duration_ns, show_quantity, suggests_wrong_unit, to_ns
from ledger.errors import Invalid
from ledger.events import predicates as p
from ledger.manifests.comparison import Primary


class Field(NamedTuple):
    name: str
    flag: str
    label: str
    control: Literal["select", "textarea", "text", "url"]
    # A field is optional if it has a hint.
    hint: str = ""
    options: tuple[str, ...] = ()


class Checked(msgspec.Struct, rename="camel", frozen=True):
    # The keys are field names.
    errors: dict[str, str]
    observed_ns: int | None
    # A warning about a value that is valid but looks like a mistake.
    doubt: str | None


_LINK: Final = Field("evidenceUrl", "--evidence-url", "Link to evidence", "url", "optional; https only")
FORMS: Final = {
    "attest": (
        Field("kind", "--kind", "What happened", "select", options=get_args(p.AttestationKind)),
        Field("observed", "--observed", "What you measured", "text", "optional; such as 198.2 us"),
        Field("body", "--body", "Note", "textarea"),
        Field("environmentSummary", "--environment", "Hardware and software", "text", "optional"),
        Field("author", "--author", "Your name", "text", "optional; shown as self-declared"),
        _LINK,
    ),
    "report": (
        Field("reason", "--reason", "Reason", "select", options=get_args(p.ReportReason)),
        Field("detail", "--detail", "What is wrong", "textarea"),
        _LINK,
    ),
}
_SIGNED_AS: Final = {
    member.encode_name: member.type
    for shape in (p.AttestationFiled, p.ReportFiled)
    for member in msgspec.structs.fields(shape)
}


def typed_values(verb: str, posted: Mapping[str, str]) -> dict[str, str]:
    return {field.name: posted.get(field.name, "").replace("\r\n", "\n").strip() for field in FORMS[verb]}


def check_form(verb: str, values: Mapping[str, str], primary: Primary | None) -> Checked:
    errors = {field.name: fault for field in FORMS[verb] if (fault := _fault(field, values[field.name]))}
    if not values.get("observed") or "observed" in errors:
        return Checked(errors, None, None)
    observed = parse_typed_duration_ns(values["observed"], "")
    if primary and primary.unit in NS_PER_UNIT and suggests_wrong_unit(observed, to_ns(primary.value, primary.unit)):
        measured, reported = show_quantity(observed, "ns"), show_quantity(primary.value, primary.unit)
        doubt = f"{measured} is over {UNIT_SLIP} times off the reported {reported}. Is the unit right?"
        return Checked(errors, observed, doubt)
    return Checked(errors, observed, None)


def command_for(verb: str, run: str, values: Mapping[str, str], *, url: str, log_key: str) -> str:
    """Write the command for a POSIX shell. It uses `--flag=value`, so that a value may start with a dash."""
    given = {field.flag: values[field.name] for field in FORMS[verb]}
    options = {**given, "--url": url, "--log-key": log_key, "--key": "my.key"}
    lines = [f"{flag}={shlex.quote(value)}" for flag, value in options.items() if value]
    return " \\\n  ".join([f"kiledger {verb} {run}", *lines])


def _fault(field: Field, text: str) -> str | None:
    if not text:
        return None if field.hint else "This cannot be left empty."
    try:
        if field.name == "observed":
            parse_typed_duration_ns(text, "")
        else:
            msgspec.convert(text, _SIGNED_AS[field.name])
    except Invalid as error:
        return f"{error.why[:1].upper()}{error.why[1:]}."
    except msgspec.ValidationError:
        if (most := _most_characters(field)) and len(text) > most:
            return f"This has {len(text):,} characters, and may have {most:,}."
        return "Choose one from the list." if field.options else "Give a whole address that starts with https://."
    return None


def _most_characters(field: Field) -> int | None:
    info = msgspec.inspect.type_info(_SIGNED_AS[field.name])
    return getattr(info.types[0] if isinstance(info, msgspec.inspect.UnionType) else info, "max_length", None)
