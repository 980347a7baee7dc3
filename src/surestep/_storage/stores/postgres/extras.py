"""What the optional tables beside ``surestep_items`` share. The store works without them."""

from surestep.errors import StorageError

CREATION_LOCK = f"pg_advisory_xact_lock({int.from_bytes(b'memories')})"
"""A call that waits for any other transaction that is creating these tables."""


def share_rights(table: str) -> str:
    """Return a statement that lets those who may read or write items do the same in ``table``."""
    return f"""
DO $$ DECLARE given record; BEGIN
  FOR given IN
    SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS who,
      CASE privilege_type WHEN 'SELECT' THEN 'SELECT'
        ELSE 'SELECT, INSERT, UPDATE, DELETE' END AS what
    FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
    WHERE oid = 'surestep_items'::regclass
      AND privilege_type IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE')
  LOOP
    EXECUTE format('GRANT %s ON {table} TO %s', given.what, given.who);
  END LOOP;
END $$"""


def sqlstate(error: StorageError) -> str:
    return getattr(error.__cause__, "sqlstate", None) or ""


def is_missing_or_forbidden(error: StorageError) -> bool:
    """Tell whether Postgres refused a statement for a name that it lacks, or for lack of rights."""
    return sqlstate(error).startswith("42")
