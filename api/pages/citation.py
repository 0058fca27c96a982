"""A citation that pins a run's digest, and the size and root of the log at which it was read."""

from collections.abc import Sequence
from datetime import date
from typing import Final, NamedTuple

from api.pages import formats
from api.pages.sources import Credit
from keys.encoding import to_base64
from projections.views import RunView

# BibTeX counts braces even after a backslash, so those become commands.
_LATEX: Final = str.maketrans(
    {
        **{special: "\\" + special for special in "#$%&_"},
        "\\": r"\textbackslash{}",
        "{": r"\textbraceleft{}",
        "}": r"\textbraceright{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        '"': r"\textquotedbl{}",
        "@": "{@}",
        "·": r"\textperiodcentered{}",
        "µ": r"\textmu{}",
        "™": r"\texttrademark{}",
    }
)


class Citation(NamedTuple):
    permalink: str
    text: str
    bibtex: str


def cite(run: RunView, credits: Sequence[Credit], *, origin: str, root: bytes, url: str, accessed: date) -> Citation:
    permalink = f"{url}/runs/{formats.bare(run.digest)}?at={run.at}"
    title = " ".join((run.identity.title or run.identity.name).split())
    sources = [credit.name for credit in credits]
    rank = f"rank {run.rank} of {run.cohort.size}" if run.rank and run.cohort else "not ranked"
    pinned = f"Run {run.digest}; {rank}; evidence {verdict_words(run)} at log size {run.at}, root {to_base64(root)}"
    publisher = f"KernelIndex Ledger ({origin})"
    fields = {
        "author": " and ".join(f"{{{latex(name)}}}" for name in sources),
        "title": f"{{{latex(title)}}}",
        "year": run.identity.observed_at[:4],
        "howpublished": latex(publisher),
        "note": latex(pinned),
        "url": permalink,
        "urldate": accessed.isoformat(),
    }
    entry = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items() if value)
    text = ". ".join([*sources, title, publisher, pinned, f"{permalink} (accessed {accessed.isoformat()})"])
    return Citation(permalink, text, f"@misc{{kiledger-{formats.bare(run.digest)[:12]}-{run.at},\n{entry}}}")


def verdict_words(run: RunView) -> str:
    """The level, never without what speaks against the run."""
    flags = {
        formats.failure(run.identity.status): run.has_failed,
        "contested": run.evidence.contested,
        "retracted": run.standing.retracted,
        "superseded": run.standing.superseded_by,
    }
    return ", ".join([run.evidence.level, *(name for name, raised in flags.items() if raised)])


def latex(text: str) -> str:
    return text.translate(_LATEX)
