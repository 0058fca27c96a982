"""The server: JSON routes, pages, and the worker process behind them."""

from ledger import _HAS_OLD_NAMES  # noqa: F401 (serves the names that release 1.0 had here)
