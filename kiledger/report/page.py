"""Writing the report. It is one file, with no script and nothing to fetch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, Final

from jinja2 import Environment, PackageLoader, StrictUndefined

from keys.encoding import to_base64
from keys.note import VerifierKey
from kiledger.report.findings import Collector
from kiledger.saving import require_replaceable, saving
from ledger.canonical import plain_number
from ledger.errors import Tampering
from ledger.times import format_time, now
from projections.verify.replay import LogReplay
from projections.verify.summary import AuditSummary

_TEMPLATES: Final = Environment(
    loader=PackageLoader("kiledger.report", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters.update(base64=to_base64, plain=plain_number, count="{:,}".format)


class Report:
    def __init__(
        self, file: Path, log_key: VerifierKey, *, source: str, against: Sequence[str], runs: Sequence[str]
    ) -> None:
        require_replaceable(file)
        self._file, self._collector = file, Collector(runs)
        self._context: dict[str, object] = {"log_key": log_key, "source": source, "against": against}
        self.observe: Final = self._collector.observe

    def take(self, replay: LogReplay) -> None:
        self._context["findings"] = self._collector.findings(replay)

    def write(self, summary: AuditSummary, mismatches: Sequence[object] | None = None) -> None:
        """`mismatches` is None unless a server's answers were compared."""
        self._save(summary=summary, mismatches=mismatches, fault=None)

    @contextmanager
    def telling_faults(self) -> Iterator[None]:
        """A failed audit has a report too, so that none from an earlier, passed one is left in its place."""
        try:
            yield
        except Tampering as fault:
            self._save(fault=fault)
            raise

    def _save(self, **context: Any) -> None:
        page = _TEMPLATES.get_template("report.html").render(
            self._context | context, made_at=format_time(now()), version=version("kernelindex-ledger")
        )
        with saving(self._file) as sink:
            sink.write(page.encode(errors="replace"))
