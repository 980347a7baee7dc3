from tests.support.model_server import api, llm  # noqa: F401
