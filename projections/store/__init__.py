"""Projections in a database: their tables, and the projector that fills them."""
