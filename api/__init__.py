"""The server: JSON routes, pages, and the worker process behind them."""

import ledger  # noqa: F401 (serves the names that release 1.0 had here)
