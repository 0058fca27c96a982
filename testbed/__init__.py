"""Real servers, databases and ledgers that the tests and the benchmarks share. Not part of the wheel."""
