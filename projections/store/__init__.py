"""Projections in a database: their tables, and how they are written, read and rebuilt."""
