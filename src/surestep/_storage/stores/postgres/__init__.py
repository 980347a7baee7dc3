"""What the store does differently on Postgres. Importing a module here needs psycopg."""
