"""The verifying client, its memory of each ledger, and ingestion through it."""
