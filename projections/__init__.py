"""Everything that is derived from the log: evidence levels, ranks and histories."""

from ledger import _HAS_OLD_NAMES  # noqa: F401 (serves the names that release 1.0 had here)
