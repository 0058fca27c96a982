"""JSON logs on standard error. They hold no body, no query string and no error detail that quotes either."""

import logging
import sys
import traceback
from contextlib import suppress
from typing import Any

import msgspec
import structlog

log = structlog.get_logger()

# This turns Granian's own messages into JSON lines too.
STDLIB_LOGGING: dict[str, Any] = {
    "handlers": {"json": {"()": "api.logs.Forwarder"}},
    "loggers": {"_granian": {"handlers": ["json"], "level": "WARNING", "propagate": False}},
}


class Forwarder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log.log(record.levelno, record.getMessage(), **describe(record.exc_info[1] if record.exc_info else None))


class _StandardError:
    """Writes whole lines, so that workers' lines do not interleave."""

    def write(self, line: bytes) -> None:
        with suppress(OSError, ValueError):  # a full disk or a closed pipe must not fail the request
            sys.stderr.buffer.write(line)
            sys.stderr.buffer.flush()

    debug = info = warning = error = critical = write


def configure_logging(level: int = logging.INFO) -> None:
    encode = msgspec.json.Encoder(enc_hook=str).encode
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            lambda logger, level, event: encode(event) + b"\n",
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=_StandardError,
        cache_logger_on_first_use=True,
    )


def describe(error: BaseException | None) -> dict[str, Any]:
    """An exception's type and stack. Its message is left out, because it may quote a note."""
    if error is None:
        return {}
    frames = traceback.extract_tb(error.__traceback__)
    return {"error": type(error).__name__, "stack": [f"{each.filename}:{each.lineno} {each.name}" for each in frames]}
