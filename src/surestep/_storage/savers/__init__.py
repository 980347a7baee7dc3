"""The built-in savers: one body, over rows in memory, in SQLite or in Postgres."""
