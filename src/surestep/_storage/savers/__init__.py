"""The built-in savers: one implementation, over rows in memory, in SQLite or in Postgres."""
