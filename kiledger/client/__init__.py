"""The verifying client, what it remembers about each ledger, and ingestion."""
