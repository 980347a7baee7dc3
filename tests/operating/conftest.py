import pytest


@pytest.fixture
def gate(tmp_path):
    """The file for which a node waits."""
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()
