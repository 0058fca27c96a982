"""Under policy v3: from several repeats to one result, and the record that the result names.

The record lists each repeat's raw output by its digest, so that anyone can fetch them and recompute every value.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from keys.encoding import sha256_name
from kiledger.harness.reading import INCOMPLETE, Choice, Original, Reading
from kiledger.harness.results import Checks, completed_rerun, measured_figure
from ledger.errors import Unreadable
from ledger.events.predicates import RerunCompleted
from ledger.manifests.fields import Digest
from ledger.manifests.manifest import Manifest
from ledger.strict_json import parse_json
from ledger.tlog.export import require_format

RECORD_FORMAT: Final = "kiledger-record/v1"
# Of each check, the weakest comes first.
_ISOLATIONS: Final = ("none", "user", "sandbox")
_REFEREES: Final = ("failed", "none", "passed")


class Measured(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True):
    """One run of the harness."""

    output: Digest
    checks: Checks | None = None
    # How the harness ended, and the GPU's state before and after it.
    ending: str | None = None
    probes: Sequence[Any] = ()
    # Earlier runs that the probe found disturbed, and that this one replaces.
    made_again: "Sequence[Measured]" = ()


class Record(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True):
    format: str
    request: str
    repeats: Sequence[Measured]
    # The attempts after the first repeat that gave nothing, through a crash or an exit with 75.
    lost_attempts: int = 0
    # The flags by which `rerun submit` chose among a file's entries.
    choice: Choice | None = None

    def encode(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"


def parse_record(data: bytes, where: str) -> Record:
    require_format(document := parse_json(data, where), RECORD_FORMAT, where)
    try:
        return msgspec.convert(document, Record)
    except msgspec.ValidationError as cause:
        raise Unreadable("MALFORMED_RECORD", where, str(cause)) from None


def values_ns(readings: Sequence[Reading], original: Original) -> list[int]:
    """The primary value of each reading that passed."""
    return [figure[1] for each in readings if (figure := measured_figure(each, original.spec))]


def deciding_repeat(readings: Sequence[Reading], original: Original) -> int:
    """The place of the repeat that speaks for all: one that failed, or else one with no result, or else the median."""
    unpassed = [place for place, each in enumerate(readings) if each.status != "passed"]
    if unpassed:
        return min(unpassed, key=lambda place: readings[place].status == INCOMPLETE)
    values = values_ns(readings, original)
    return sorted(range(len(values)), key=values.__getitem__)[len(values) // 2]


def completed_repeats(
    reading: Reading,
    readings: Sequence[Reading],
    record: Record,
    original: Original,
    *,
    environment: Manifest,
    moment: datetime,
) -> RerunCompleted:
    """`reading` is the deciding repeat's, or what takes its place. The result states the weakest of the checks."""
    deciding, every = (
        record.repeats[deciding_repeat(readings, original)],
        [each.checks or Checks() for each in record.repeats],
    )
    checks = replace(
        deciding.checks or Checks(),
        isolation=min((each.isolation for each in every), key=_ISOLATIONS.index),
        referee=min((each.referee for each in every), key=_REFEREES.index),
    )
    result = completed_rerun(
        reading,
        original,
        request=record.request,
        environment=environment,
        file_digest=deciding.output,
        record_digest=sha256_name(record.encode()),
        moment=moment,
        checks=checks,
    )
    has_passed = result.run["spec"]["status"] == "passed"
    return replace(result, repeats_ns=values_ns(readings, original) if has_passed else None)
