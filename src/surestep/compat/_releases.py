"""The releases of LangGraph whose API surestep has, as `importlib.metadata` reports them."""

import os
from importlib.metadata import Distribution
from pathlib import Path

VERSIONS = {"langgraph": "1.3.6", "langgraph-checkpoint": "4.4.2", "langgraph-prebuilt": "1.2.0"}


class Release(Distribution):
    def __init__(self, name: str) -> None:
        self._metadata = (
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {VERSIONS[name]}\n"
            "Summary: Provided by surestep\n"
        )

    def read_text(self, filename: str) -> str | None:
        return self._metadata if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path
