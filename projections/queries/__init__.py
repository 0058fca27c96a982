"""Reads of the projections at any log size, and the index that they search."""
