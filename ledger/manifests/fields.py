"""Field types that several manifest kinds, and the events, share."""

from typing import Annotated

from msgspec import Meta

from ledger.durations import DURATION_PATTERN
from ledger.shapes import Strict, pattern

_SLUG = (r"[a-z0-9][a-z0-9-]*", "lowercase letters, digits and hyphens")
_HTTPS = r"https://(?:[^\s/?#@\\]*@)?(?:[^\s\x00-\x1f/?#@:\\<>\[\]]+|\[[0-9A-Fa-f:.]+\])(?::[0-9]{1,5})?"
_LEAP_YEAR = r"(?:[0-9]{2}(?:0[48]|[2468][048]|[13579][26])|(?:[02468][048]|[13579][26])00)"
_MONTH_DAY = r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
DATE_AND_MINUTE = rf"(?:[0-9]{{4}}-{_MONTH_DAY}|{_LEAP_YEAR}-02-29)T(?:[01][0-9]|2[0-3]):[0-5][0-9]"
UTC_ADVICE = "a real date and time in UTC, like 2026-09-01T10:00:00Z; convert a time with an offset to UTC"

Digest = Annotated[str, pattern(r"sha256:[0-9a-f]{64}", "sha256: followed by 64 lowercase hex digits")]
Commit = Annotated[str, pattern(r"[0-9a-f]{40}", "a full commit id of 40 lowercase hex digits")]
Token = Annotated[str, pattern(r"[a-z][a-z0-9_]*", "a lowercase letter, then lowercase letters, digits or _")]
Slug = Annotated[str, pattern(*_SLUG, max_length=100)]
Name = Annotated[str, pattern(r"[a-z0-9][a-z0-9._-]*", "lowercase letters, digits and . _ -", max_length=200)]
HttpsUrl = Annotated[str, pattern(rf"{_HTTPS}(?:[/?#][^\x00-\x1f]*)?", "an https URL", max_length=2000)]
Timestamp = Annotated[str, pattern(rf"{DATE_AND_MINUTE}(?::[0-5][0-9](?:\.[0-9]+)?)?Z", UTC_ADVICE)]

Text50 = Annotated[str, Meta(max_length=50)]
Text100 = Annotated[str, Meta(max_length=100)]
Text200 = Annotated[str, Meta(max_length=200)]
Text500 = Annotated[str, Meta(max_length=500)]
Text1000 = Annotated[str, Meta(max_length=1000)]
Text2000 = Annotated[str, Meta(max_length=2000)]

Natural = Annotated[int, Meta(ge=0)]
Count = Annotated[int, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]
Positive = Annotated[float, Meta(gt=0)]
Ratio = Annotated[float, Meta(ge=0, le=1)]
Duration = Natural | Annotated[str, pattern(DURATION_PATTERN, "whole nanoseconds or a duration like '0.008 ms'")]


class Artifact(Strict):
    uri: Text2000
    digest: Digest


class Measurement(Strict):
    metric: Token
    unit: Token
    statistic: Token
    value: int | float
    sample_count: Count | None = None


class Author(Strict):
    name: Text200 | None = None
    github: Text100 | None = None


class SourceRef(Strict):
    url: HttpsUrl


class Metadata(Strict):
    name: Name
    title: Text200 | None = None
    description: Text2000 | None = None
    labels: dict[Token, Text200] | None = None
    authors: list[Author] | None = None
    source_refs: list[SourceRef] | None = None
