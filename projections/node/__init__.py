"""A ledger on one machine: creating, opening, restoring and rebuilding it, sealing it, and replacing its key."""
