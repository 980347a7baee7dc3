"""Fixtures for tests that talk to a scripted model through the real OpenAI client."""

import pytest
from langchain_openai import ChatOpenAI

from tests.support.fake_services import FakeOpenAI, foreign_settings


@pytest.fixture(autouse=True)
def api(monkeypatch):
    """The scripted model server. Clients find it through the usual variables."""
    for name in foreign_settings():
        monkeypatch.delenv(name)
    with FakeOpenAI() as server:
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        monkeypatch.setenv("OPENAI_BASE_URL", server.base_url)
        yield server


@pytest.fixture
def llm(api):
    return ChatOpenAI(model="gpt-4o-mini", temperature=0, max_retries=0)
