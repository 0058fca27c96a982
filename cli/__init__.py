"""The `kiledger` commands: parse, call, print."""
