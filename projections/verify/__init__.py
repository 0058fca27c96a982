"""Checking a log that may lie: replay, audit and dossiers. No database and no network."""
