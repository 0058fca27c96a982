"""What an attestation may say, given a harness file. Only a complete pass can be called a reproduction."""

from fractions import Fraction

import msgspec

from cli.wording import describe_deviation
from kiledger.harness.hardware import describe_hardware, other_hardware
from kiledger.harness.reading import INCOMPLETE, Original, Reading, listed
from kiledger.harness.results import measured_figure, reported_figure
from ledger.canonical import exact
from ledger.durations import format_quantity
from ledger.errors import Invalid
from ledger.events.predicates import AttestationKind
from projections.explaining import deviation


class Finding(msgspec.Struct, frozen=True):
    kind: AttestationKind
    body: str
    observed_ns: int | None
    environment_summary: str | None
    # None where the two values cannot be compared.
    reported_ns: int | None
    deviation: float | None
    warnings: list[str]


def finding_of(
    reading: Reading, original: Original, *, kind: AttestationKind | None, tolerance: float, where: str
) -> Finding:
    """`kind` is the user's, if they chose one."""
    warnings, stated = list(reading.caveats), original.platform
    others = other_hardware(reading.hardware, stated.hardware) if stated else []
    if stated and others:
        warnings.append(
            f"the hardware differs: {listed(others)}, but the run used {describe_hardware(stated.hardware)}"
        )
    elsewhere = bool(others) or reading.other_variant
    libraries = (f"{name} {version}" for name, version in sorted(reading.libraries.items()))
    summary = ", ".join([*reading.hardware, *libraries])[:200] or None
    source = (
        f"Read from {reading.format} ({reading.entry[:500]})"
        + f", of {reading.solution}" * bool(reading.solution)
        + "."
    )
    measured, reported = measured_figure(reading, original.spec), reported_figure(original.spec)
    if measured is None:
        # A failure that the run reports too contradicts nothing.
        contradicts = not elsewhere and reading.status not in (INCOMPLETE, original.spec.status)
        fitting: AttestationKind = "could_not_reproduce" if contradicts else "environment_note"
        if kind == "reproduced" or (kind is None and reading.status == INCOMPLETE):
            why = f"is no reproduction ({reading.status}): {reading.cause}; to file it anyway, use --kind {fitting}"
            raise Invalid("NOT_A_REPRODUCTION", where, why)
        body = f"Status {reading.status}: {reading.cause}. {source}"[:2000]
        return Finding(
            kind or fitting, body, None, summary, None, None, [*warnings, f"{reading.status}: {reading.cause}"]
        )
    statistic, observed = measured
    body = f"Measured a {'time' if statistic == 'unspecified' else statistic} of {format_quantity(observed, 'ns')}"
    if reported is None or reported[0] != statistic:
        warnings.append(f"the file gives a {statistic}, which is not what the run reports, so they are not compared")
        return Finding(kind or "environment_note", f"{body}. {source}", observed, summary, None, None, warnings)
    value, off = reported[1], deviation(observed, reported[1])
    within = abs(observed - value) <= Fraction(exact(tolerance)) * value
    if kind == "reproduced" and not within:
        warnings.append(f"the value is more than {tolerance:.2%} from the reported one")
    kind = kind or ("environment_note" if elsewhere else "reproduced" if within else "could_not_reproduce")
    body += (
        f" against the reported {format_quantity(round(value), 'ns')} ({describe_deviation(off) or 'n/a'}). {source}"
    )
    return Finding(kind, body, observed, summary, round(value), off, warnings)
