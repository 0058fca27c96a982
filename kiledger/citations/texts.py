"""Words a cited folder's table and bibliography, from nothing but what its proofs say.

A folder is verified by wording both again. So a change to either text needs a new `FORMAT`, with this one kept.
"""

import io
import re
from collections.abc import Sequence
from typing import Final
from urllib.parse import quote, urlsplit

import msgspec

from keys.encoding import to_base64
from kiledger.spreadsheets import value_ns, write_csv
from ledger.errors import NeedsUpgrade, Tampering, Unreadable
from ledger.manifests.comparison import Primary
from projections.citations import bibtex_entry, credit_for, one_line
from projections.verify.certificate import ResultLine
from projections.verify.seal import Seal

FORMAT: Final = "kiledger-citations/v1"
TABLE: Final = "results.csv"
BIBLIOGRAPHY: Final = "references.bib"
COLUMNS: Final = (
    *("key", "digest", "title", "author", "source", "benchmark", "shape", "hardware", "observed_at", "status"),
    *("metric", "statistic", "value", "unit", "value_ns", "level", "contested", "retracted", "superseded_by"),
    *("rank", "cohort_size", "cohort", "log_size"),
)
# Nothing in it means anything to BibTeX, or to TeX inside `\url`.
_LINK: Final = r"https?://[A-Za-z0-9._:\[\]-]+(?:/[A-Za-z0-9._~%/-]*)?"
_HEADING: Final = re.compile(rf"% (kiledger-citations/\S+)(?: ({_LINK}))?\n")


class CitedRun(ResultLine, frozen=True):
    """A run's sealed line, and what its dossier adds."""

    title: str
    authors: list[str]
    source: str | None
    benchmark: str | None
    shape: str | None
    hardware: str | None
    observed_at: str
    primary: Primary | None
    # What to say beside its level, unless a referee passed every confirmation.
    caveat: str | None

    @property
    def flags(self) -> list[str]:
        """What a reader must be told beside its level."""
        raised = {
            "retracted": self.retracted,
            "superseded": self.superseded_by,
            "contested": self.contested,
            f"failed ({self.status.replace('_', ' ')})": self.status not in ("passed", "valid"),
        }
        return [word for word, applies in raised.items() if applies]


def short_name(digest: str) -> str:
    return digest.removeprefix("sha256:")[:12]


def citation_key(digest: str) -> str:
    """It holds no log size, so that a paper's `\\cite` commands outlive a newer folder."""
    return f"kiledger-{short_name(digest)}"


def table(runs: Sequence[CitedRun], seal: Seal) -> str:
    write_csv(text := io.StringIO(), COLUMNS, (_row(run, seal) for run in runs), "plain")
    return text.getvalue()


def _row(run: CitedRun, seal: Seal) -> list[object]:
    primary = msgspec.structs.asdict(run.primary) if run.primary else dict.fromkeys(Primary.__struct_fields__)
    members = msgspec.structs.asdict(run) | primary
    members |= {"key": citation_key(run.run), "digest": run.run, "author": ", ".join(run.authors)}
    members |= {"value_ns": value_ns(run.primary), "log_size": seal.size}
    return [one_line(each) if isinstance(each := members[name], str) else each for name in COLUMNS]


def bibliography(runs: Sequence[CitedRun], seal: Seal, link: str | None) -> str:
    heading = " ".join(filter(None, ("%", FORMAT, link)))
    return "\n\n".join([heading, *(_entry(run, seal, link) for run in runs)]) + "\n"


def _entry(run: CitedRun, seal: Seal, link: str | None) -> str:
    sources = [credit_for(run.source).name] if run.source else []
    rank = f"rank {run.rank} of {run.cohort_size}" if run.rank else "not ranked"
    evidence = f"evidence {run.level} at log size {seal.size} ({seal.recorded_at[:10]}), root {to_base64(seal.root)}"
    return bibtex_entry(
        citation_key(run.run),
        authors=run.authors or sources,
        title=run.title,
        year=run.observed_at[:4],
        publisher=", in ".join([*sources, f"KernelIndex Ledger ({seal.origin})"]),
        note="; ".join([f"Run {run.run}", *run.flags, rank, evidence]),
        url=link and f"{link}/runs/{run.run.removeprefix('sha256:')}?at={seal.size}",
    )


def public_link(url: str) -> str:
    """The ledger's address as a paper may print it: without a user name or a password."""
    try:
        parts = urlsplit(url)
        host = parts.netloc.rpartition("@")[2].encode("idna").decode()
        link = f"{parts.scheme}://{host}{quote(parts.path, safe='/%')}".rstrip("/")
    except ValueError:
        link = ""
    if not re.fullmatch(_LINK, link):
        raise Unreadable("BAD_URL", "link", "must be the ledger's address, such as https://ledger.example.org")
    return link


def stated_link(text: str) -> str | None:
    """The address in a bibliography's first line. It is the one thing in the folder that no proof covers."""
    heading = _HEADING.match(text)
    if heading is None:
        raise Tampering("CITATION_DIFFERS", "line 1", f"must be `% {FORMAT}`, with or without the ledger's address")
    if heading[1] != FORMAT:
        raise NeedsUpgrade("UPGRADE_REQUIRED", "line 1", "names a later format; upgrade kiledger to read it")
    return heading[2]
