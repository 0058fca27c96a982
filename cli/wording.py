"""Describes levels, events and reruns in words, for the commands that print them."""

from collections.abc import Iterable, Iterator

from cli import output
from kiledger.citations.texts import CitedRun, citation_key
from ledger.durations import show_quantity
from ledger.events.predicates import RerunVoided
from projections import views
from projections.doubts import describe_same_output
from projections.explaining import BLOCKS, describe_correction, quoted
from projections.replications import ISOLATIONS, REFEREES, describe_differences, describe_environment, same_outputs


def describe_level(level: str, contested: bool, *more: str | None) -> str:
    return ", ".join(filter(None, (level, "contested" if contested else None, *more)))


def describe_standing(standing: views.Standing) -> str | None:
    superseded = standing.superseded_by and f"SUPERSEDED by {standing.superseded_by}"
    return ", ".join(filter(None, ("RETRACTED" if standing.retracted else None, superseded))) or None


def describe_event(item: views.HistoryItem) -> str:
    details = item.details
    if item.redacted:
        return f"{item.type}: (redacted)"
    texts = ("verdict", "kind", "outcome", "reason", "body", "detail", "note")
    said = [details[name] for name in texts if details.get(name)]
    if source := details.get("source"):
        said.append("from " + "/".join(source[name] for name in ("slug", "externalId") if name in source))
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
    if "repeats" in details:
        said.append(f"{details['repeats']} repeats")
    links = {"event": "of", "request": "voids" if item.type == RerunVoided.TYPE else "answers", "by": "by"}
    said += [f"{word} {output.short(details[name])}" for name, word in links.items() if name in details]
    return ": ".join(filter(None, (item.type, "; ".join(said))))


def cited_table(runs: Iterable[CitedRun]) -> None:
    rows = (
        (
            citation_key(run.run),
            run.primary and show_quantity(run.primary.value, run.primary.unit),
            run.rank and f"{run.rank:,} of {run.cohort_size:,}",
            ", ".join(filter(None, (*map(str.upper, run.flags), run.level, run.caveat))),
            run.title,
        )
        for run in runs
    )
    output.table(["Key", ">Value", ">Rank", "Level", "Title"], rows)


def percent(fraction: float) -> str:
    return f"{fraction * 100:g}%"


def describe_deviation(deviation: float | None) -> str | None:
    return None if deviation is None else f"{deviation:+z.2%}"


def rerun_table(reruns: Iterable[views.RerunView], unit: str | None = None) -> None:
    """Give a `unit` to show the values of one run's reruns. Without one, each row names its run."""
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
    headings = ["Request", "Runner", ">Tolerance", ">Value" if unit else "Run", ">Deviation", "Outcome"]
    output.table(headings, rows, empty="No rerun requests.")
    for each in reruns:
        request = output.short(each.request)
        if unit and each.repeats_ns:
            output.say(f"{request} repeats: {', '.join(show_quantity(value, 'ns') for value in each.repeats_ns)}")
        if unit and each.explanation:
            output.say(f"{request} {each.verdict}: {each.explanation}")
        if unit and each.environment:
            output.say(f"{request} ran on {describe_environment(each.environment)}")
        if each.software_differences:
            output.say(f"{request} differs in software: {describe_differences(each.software_differences)}")
        for line in _runners_word(each):
            output.say(f"{request} {line}")
    for same in same_outputs(reruns):
        output.say(f"For the run {output.short(same.run)}, {describe_same_output(same)}")


def _runners_word(rerun: views.RerunView) -> Iterator[str]:
    if checks := rerun.checks:
        for name, word, meanings in (
            ("isolation", checks.isolation, ISOLATIONS),
            ("referee", checks.referee, REFEREES),
        ):
            yield f"{name}: {word} ({meanings[word]})" if word in meanings else f"{name}: not stated"
        if checks.outside_ns is not None:
            yield f"bound: by the referee's clock, a call took at most {show_quantity(checks.outside_ns, 'ns')}"
    if rerun.description:
        yield f"the runner's description: {quoted(rerun.description)}"


def _outcome(rerun: views.RerunView) -> str:
    if rerun.blocked:
        return f"open, but cannot be answered: {BLOCKS.get(rerun.blocked, rerun.blocked)}"
    if rerun.state == "voided":
        return "voided before it was answered"
    if rerun.verdict is None:
        return f"{'open until' if rerun.state == 'open' else 'expired'} {output.minute(rerun.expires_at)} UTC"
    if rerun.voided:
        return f"{rerun.verdict}, voided"
    if rerun.verdict == "confirmed":
        return "confirmed" if rerun.counts else "confirmed, since withdrawn"
    return f"{rerun.verdict} ({rerun.status if rerun.verdict == 'failed' else rerun.cause})"
