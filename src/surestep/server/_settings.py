"""The sections of langgraph.json that shape the server. `create_app` takes the same ones."""

from __future__ import annotations

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from surestep._storage.protocols.saver import names_secret
from surestep.server._bodies import warn_once
from surestep.server._errors import log
from surestep.server._restrictions import refuse_restricting_key

_NEVER_PASSED = ("authorization", "x-api-key", "x-service-key")


class Section(BaseModel):
    model_config = ConfigDict(extra="allow")

    def warn_of_unknown_keys(self, source: str, path: str = "") -> None:
        """Raise `ConfigError` instead for a key that may restrict."""
        for key in self.model_extra or ():
            refuse_restricting_key(source, path, key, type(self).model_fields)
            log.warning("%s: %s%s is not supported, and has no effect.", source, path, key)
        for key, value in self:
            if isinstance(value, Section):
                value.warn_of_unknown_keys(source, f"{path}{key}.")


class Cors(Section):
    allow_origins: list[str] = []
    allow_origin_regex: str | None = None
    allow_methods: list[str] = ["*"]
    allow_headers: list[str] = ["*"]
    allow_credentials: bool = False
    expose_headers: list[str] = []
    max_age: int = 600


class HeaderPatterns(Section):
    includes: list[str] | None = None
    excludes: list[str] | None = None
    include: list[str] | None = None
    exclude: list[str] | None = None
    """LangGraph takes both spellings."""

    def choose(self, headers: Mapping[str, str]) -> dict[str, str]:
        """Return the headers that a graph gets. They are stored, and shown with the run."""
        if not (self.includes or self.include):
            return {}
        return {name: value for name, value in headers.items() if self._passes(name)}

    def _passes(self, name: str) -> bool:
        def matching(*lists: list[str] | None) -> list[str]:
            patterns = [pattern.lower() for listed in lists for pattern in listed or ()]
            return [pattern for pattern in patterns if fnmatchcase(name, pattern)]

        asked_by = matching(self.includes, self.include)
        if not asked_by or matching(self.excludes, self.exclude):
            return False
        if name in _NEVER_PASSED:
            warn_once(f"The header {name!r} never reaches a graph. Have authenticate return it.")
            return False
        if names_secret(name) and not any(names_secret(p.strip("*")) for p in asked_by):
            warn_once(f"The header {name[:80]!r} may be a credential, so includes must name it.")
            return False
        return True


class Http(Section):
    app: Any = None
    cors: Cors | None = None
    allowed_hosts: list[str] = []
    max_body_bytes: PositiveInt = 32 * 2**20
    mount_prefix: str = Field(default="", pattern=r"^(/[^{}]*)?$")
    configurable_headers: HeaderPatterns = HeaderPatterns()
    middleware_order: Literal["auth_first", "middleware_first"] = "middleware_first"
    enable_custom_route_auth: bool = False
    disable_assistants: bool = False
    disable_threads: bool = False
    disable_runs: bool = False
    disable_store: bool = False
    disable_meta: bool = False
    disable_webhooks: bool = False
    disable_mcp: bool = False
    disable_a2a: bool = False
    # This turns off what this server does not have.
    disable_ui: bool = True


class WebhookUrls(Section):
    require_https: bool = False
    allowed_domains: list[str] | None = None
    allowed_ports: list[int] | None = None
    max_url_length: PositiveInt = 2048
    disable_loopback: bool = True
    disable_private_ips: bool = True


class Webhooks(Section):
    headers: dict[str, str] = {}
    env_prefix: str = "LG_WEBHOOK_"
    url: WebhookUrls = WebhookUrls()
    # To LangGraph an empty list means all fields, which is the opposite of what it says.
    allowed_fields: Annotated[list[str], Field(min_length=1)] | None = None


class ThreadTtl(Section):
    strategy: Literal["delete", "keep_latest"] = "delete"
    default_ttl: PositiveFloat | None = None
    sweep_interval_minutes: PositiveFloat = 1
    sweep_limit: PositiveInt = 1000


class Settings(Section):
    http: Http = Http()
    webhooks: Webhooks = Webhooks()
    thread_ttl: ThreadTtl = ThreadTtl()
    grace: float = Field(default=25, ge=0)
    concurrency: PositiveInt | None = None
    run_timeout: PositiveFloat | None = None
    inspector: bool | None = False
    """With None, it is served unless there is auth, since it shows more than the API does."""

    @property
    def has_inspector(self) -> bool:
        return bool(self.inspector) and not self.http.disable_threads
