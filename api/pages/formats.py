"""How numbers, digests, times and codes are written on a page."""

import json
import re
from typing import Any

from ledger.manifests.comparison import Primary

# Characters that reorder or hide their neighbours, or that HTML or XML cannot carry.
_DECEPTIVE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")


def count(number: int, noun: str = "") -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}" if noun else f"{number:,}"


def percent(fraction: float) -> str:
    return f"{fraction * 100:g}%"


def signed_percent(fraction: float) -> str:
    return f"{fraction:+z,.2%}".replace("-", "−")


def bare(digest: str) -> str:
    return digest.removeprefix("sha256:")


def shortened(digest: str, digits: int = 16) -> str:
    return f"sha256:{bare(digest)[:digits]}…"


def fingerprint(key_id: str) -> str:
    """The start of a key id. It is long enough that nobody can generate a key that looks like another."""
    return bare(key_id)[:20]


def minute(timestamp: str) -> str:
    return f"{timestamp[:10]} {timestamp[11:16]} UTC"


def words(code: str) -> str:
    return code.replace("_", " ").lower()


def pretty_json(document: Any) -> str:
    """Indented JSON that a page shows unchanged, so that a script can parse it back."""
    text = json.dumps(document, indent=2, ensure_ascii=False)
    return _DECEPTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def without_deceptive(text: str) -> str:
    """Replace deceptive characters. `<bdi>` is not enough, since text can end its isolate and reverse what follows."""
    return _DECEPTIVE.sub("\ufffd", text)


def failure(status: str) -> str:
    return f"failed ({words(status)})"


def measure(primary: Primary) -> str:
    """Name what the main figure measures, such as "median", without words that add nothing."""
    parts = (primary.statistic, primary.metric)
    said = " ".join(words(part) for part in parts if part not in ("unspecified", "reported", "latency"))
    return said.removesuffix(" tps")  # the unit is shown next to it
