from tests.storage.savers.conftest import (  # noqa: F401
    database,
    location,
    pytest_runtest_call,
    saver,
)
