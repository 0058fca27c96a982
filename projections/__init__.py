"""Everything that is derived from the log: evidence levels, ranks and histories."""

import ledger  # noqa: F401 (serves the names that release 1.0 had here)
