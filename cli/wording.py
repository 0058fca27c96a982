"""How several commands put the same things into words."""

from collections.abc import Iterable

from cli import output
from ledger.durations import show_quantity
from projections import views
from projections.explaining import BLOCKS, describe_correction
from projections.replications import describe_differences, describe_environment


def describe_level(level: str, contested: bool) -> str:
    return f"{level}, contested" if contested else level


def describe_standing(standing: views.Standing) -> str | None:
    parts = ["RETRACTED"] * standing.retracted + [f"SUPERSEDED by {standing.superseded_by}"] * bool(
        standing.superseded_by
    )
    return ", ".join(parts) or None


def describe_event(item: views.HistoryItem) -> str:
    details = item.details
    if item.redacted:
        return f"{item.type}: (redacted)"
    said = [
        details[name]
        for name in ("verdict", "kind", "outcome", "reason", "body", "detail", "note")
        if details.get(name)
    ]
    if "source" in details:
        said.append(
            "from " + "/".join(details["source"][name] for name in ("slug", "externalId") if name in details["source"])
        )
    if "observedNs" in details:
        said.append(f"measured {show_quantity(details['observedNs'], 'ns')}")
    if "author" in details:
        said.append(f"by {details['author']} (self-declared)")
    if item.vouched:
        said.append(f"a maintainer vouches for this key as {item.vouched.name}")
    if item.banned:
        said.append("this key is BANNED")
    said += describe_correction(details.get("previous", {}), details.get("metadata", {}))
    if "tolerance" in details:
        said.append(f"runner {output.short(details['runner'])}, tolerance {percent(details['tolerance'])}")
    said += [
        f"{label} {output.short(details[name])}"
        for name, label in (("event", "of"), ("request", "answers"), ("by", "by"))
        if name in details
    ]
    return ": ".join(filter(None, (item.type, "; ".join(said))))


def percent(fraction: float) -> str:
    return f"{fraction * 100:g}%"


def describe_deviation(deviation: float | None) -> str | None:
    return None if deviation is None else f"{deviation:+z.2%}"


def rerun_table(reruns: Iterable[views.RerunView], unit: str | None = None) -> None:
    """With a unit, the reruns of one run and their values; without, of many runs."""
    reruns = list(reruns)
    rows = (
        (
            output.short(each.request),
            f"{each.operator}@{each.host}",
            percent(each.tolerance),
            (None if each.value is None else show_quantity(each.value, unit)) if unit else output.short(each.run),
            describe_deviation(each.deviation),
            _outcome(each),
        )
        for each in reruns
    )
    output.table(
        ["Request", "Runner", ">Tolerance", ">Value" if unit else "Run", ">Deviation", "Outcome"],
        rows,
        empty="No rerun requests.",
    )
    for each in reruns:
        request = output.short(each.request)
        if unit and each.environment:
            output.say(f"{request} ran on {describe_environment(each.environment)}")
        if each.software_differences:
            output.say(f"{request} differs in software: {describe_differences(each.software_differences)}")


def _outcome(rerun: views.RerunView) -> str:
    if rerun.blocked:
        return f"open, but cannot be answered: {BLOCKS.get(rerun.blocked, rerun.blocked)}"
    if rerun.verdict is None:
        return f"{'open until' if rerun.state == 'open' else 'expired'} {rerun.expires_at[:16].replace('T', ' ')} UTC"
    if rerun.voided:
        return f"{rerun.verdict}, voided"
    if rerun.verdict == "confirmed":
        return "confirmed" if rerun.counts else "confirmed, since withdrawn"
    return f"{rerun.verdict} ({rerun.status if rerun.verdict == 'failed' else rerun.cause})"
