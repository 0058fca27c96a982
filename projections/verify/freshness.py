"""Says whether a proof that verifies is also recent: how old it is, and what has changed since."""

from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from ledger.errors import Tampering
from ledger.times import describe_span, is_ahead
from projections.verify.certificate import ResultLine

if TYPE_CHECKING:
    from projections.views import RunView


def require_fresh(proved_at: str | None, max_age: timedelta, moment: datetime, advice: str) -> None:
    """`proved_at` is the latest time at which the proof is known to have been current."""
    if proved_at is None:
        why = "bears no time, so its age is unknown"
    elif is_ahead(stated := datetime.fromisoformat(proved_at), moment):
        why = f"is dated {proved_at}, ahead of this machine's clock, so its age is unknown"
    elif moment - stated > max_age:
        why = f"proves nothing after {proved_at}, {describe_span(moment - stated)} ago"
        why += f", and you allow {describe_span(max_age)}"
    else:
        return
    raise Tampering("STALE", "this proof", f"{why}. {advice}")


def changes_since(sealed: ResultLine, present: "RunView") -> list[str]:
    """Each way in which a run differs from its sealed line, in words. The other members of a line never change."""
    compared = {
        "level": (sealed.level, present.evidence.level),
        "contested": (sealed.contested, present.evidence.contested),
        "retracted": (sealed.retracted, present.standing.retracted),
        "superseded by": (sealed.superseded_by, present.standing.superseded_by),
        "rank": (sealed.rank, present.rank),
        "cohort size": (sealed.cohort_size, present.cohort and present.cohort.size),
    }
    return [f"{name}: was {_word(was)}, now {_word(now)}" for name, (was, now) in compared.items() if was != now]


def _word(value: object) -> str:
    return "none" if value is None else "yes" if value is True else "no" if value is False else str(value)
