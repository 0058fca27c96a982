"""The JSON and tile routes."""
