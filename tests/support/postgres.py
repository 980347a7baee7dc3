"""A throw-away Postgres cluster on loopback."""
