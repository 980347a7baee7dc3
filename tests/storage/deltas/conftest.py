from tests.storage.savers.conftest import database, location, saver  # noqa: F401
