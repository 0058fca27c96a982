"""The log in a database: SQLite or PostgreSQL, through one code path."""
