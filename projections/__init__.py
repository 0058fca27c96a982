"""Everything that is derived from the log: evidence levels, ranks and histories."""
