"""Holding a live server to its own log: the audit, and the monitor."""
