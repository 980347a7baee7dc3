"""Fixtures for the whole suite."""

import os

import pytest

pytest_plugins = ["tests.support.postgres"]

# No test may report to a real tracing service, whatever the developer's shell has set.
for name in [name for name in os.environ if name.startswith(("LANGSMITH_", "LANGCHAIN_"))]:
    del os.environ[name]


@pytest.fixture(
    params=[
        pytest.param("asyncio"),
        pytest.param(("asyncio", {"use_uvloop": True}), id="uvloop"),
        pytest.param("trio"),
    ]
)
def anyio_backend(request):
    return request.param
