"""The sections of langgraph.json that shape the server. `create_app` takes the same ones."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from surestep.server._errors import log


class Section(BaseModel):
    model_config = ConfigDict(extra="allow")

    def warn_of_unknown_keys(self, source: str, path: str = "") -> None:
        for key in self.model_extra or ():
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
