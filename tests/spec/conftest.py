import os

import pytest

from surestep.testing._tlc import TlcError, find_jar, find_java


@pytest.fixture
def tlc():
    try:
        find_java(), find_jar()
    except TlcError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
