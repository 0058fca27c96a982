"""The runner: proves a rerun request, has the operator's harness measure it, and delivers the result."""
