"""JSON logs on standard error. They hold no body, no query string and no error detail that quotes either."""

import asyncio
import logging
import sys
import traceback
from typing import Any

import msgspec
import structlog

_LINES_A_WRITE = 12  # within the 4 KiB that a pipe takes in one piece

log = structlog.get_logger()

# Granian's own messages, in the same form.
STDLIB_LOGGING: dict[str, Any] = {
    "handlers": {"json": {"()": "api.logs.Forwarder"}},
    "loggers": {"_granian": {"handlers": ["json"], "level": "WARNING", "propagate": False}},
}


class Forwarder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log.log(record.levelno, record.getMessage(), **describe(record.exc_info[1] if record.exc_info else None))


class _Lines:
    """Whole lines, so that workers' lines do not interleave. Those of one turn of the event loop go out together."""

    def __init__(self) -> None:
        self._pending: list[bytes] = []

    def info(self, line: bytes) -> None:
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            self.write(line)
            return
        if not self._pending:
            loop.call_soon(self._flush)
        self._pending.append(line)

    def _flush(self) -> None:
        lines, self._pending = self._pending, []
        for start in range(0, len(lines), _LINES_A_WRITE):
            self.write(b"".join(lines[start : start + _LINES_A_WRITE]))

    def write(self, data: bytes) -> None:
        try:
            sys.stderr.buffer.write(data)
            sys.stderr.buffer.flush()
        except (OSError, ValueError):  # a full disk or a closed pipe must not fail the request
            return

    debug = warning = error = critical = write


def configure_logging(level: int = logging.INFO) -> None:
    encode = msgspec.json.Encoder(enc_hook=str).encode
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            lambda logger, level, event: encode(event) + b"\n",
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda: _Lines(),
        cache_logger_on_first_use=True,
    )


def describe(error: BaseException | None) -> dict[str, Any]:
    """An exception's type and stack. Its message is left out, because it may quote a note."""
    if error is None:
        return {}
    frames = traceback.extract_tb(error.__traceback__)
    return {"error": type(error).__name__, "stack": [f"{each.filename}:{each.lineno} {each.name}" for each in frames]}
