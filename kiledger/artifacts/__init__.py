"""Finding, publishing and fetching artifacts: the files that the log names by their digests."""
