"""The `kiledger` command. Each subcommand parses its arguments, calls the library and prints the result."""

from ledger import _HAS_OLD_NAMES  # noqa: F401 (serves the names that release 1.0 had here)
