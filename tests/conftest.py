"""Fixtures for the whole suite."""

import os

import pytest
from hypothesis.internal.conjecture import providers

pytest_plugins = ["tests.support.postgres"]

# No test may report to a real tracing service, whatever the developer's shell has set.
for name in [name for name in os.environ if name.startswith(("LANGSMITH_", "LANGCHAIN_"))]:
    del os.environ[name]

# Hypothesis also draws constants from whatever modules are loaded, so seeded examples would
# depend on which tests had run before.
providers._get_local_constants = lambda: providers._local_constants


@pytest.fixture(
    params=[
        pytest.param("asyncio"),
        pytest.param(("asyncio", {"use_uvloop": True}), id="uvloop"),
        pytest.param("trio"),
    ]
)
def anyio_backend(request):
    return request.param
