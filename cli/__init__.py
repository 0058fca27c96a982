"""The `kiledger` commands: parse, call, print."""

from ledger import _HAS_OLD_NAMES  # noqa: F401 (serves the names that release 1.0 had here)
