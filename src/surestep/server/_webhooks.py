"""Decides where webhooks may go, and sends them."""

from __future__ import annotations

import asyncio
import ipaddress
import os
import re
import socket
from fnmatch import fnmatchcase
from functools import cached_property
from ssl import SSLContext

import httpx
from starlette.types import ASGIApp

from surestep._runs.records import now
from surestep._runs.tables import Where
from surestep.server import _json
from surestep.server._database import Database
from surestep.server._errors import ConfigError, Refusal, log
from surestep.server._records import Webhook
from surestep.server._settings import Settings

MAX_ATTEMPTS = 18
"""The pause doubles from a second up to an hour, so the last attempt is some six hours late."""
_TIMEOUT = 30
_VARIABLE = re.compile(r"\$\{\{\s*env\.(\w+)\s*\}\}")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class WebhookSender:
    def __init__(self, settings: Settings, own_app: ASGIApp) -> None:
        self._disabled, self._rules = settings.http.disable_webhooks, settings.webhooks.url
        self._own_app, self._fields = own_app, settings.webhooks.allowed_fields
        prefix = settings.webhooks.env_prefix

        def look_up(match: re.Match[str]) -> str:
            if not match[1].startswith(prefix):
                raise ConfigError(f"webhooks.headers: {match[1]} must begin with {prefix}.")
            if match[1] not in os.environ:
                raise ConfigError(f"webhooks.headers: {match[1]} is not set.")
            return os.environ[match[1]]

        given = settings.webhooks.headers.items()
        self._headers = {name: _VARIABLE.sub(look_up, value) for name, value in given}

    def check(self, text: str) -> None:
        """Refuse what can be told from the URL. What a name stands for is checked on sending."""
        rules = self._rules
        if self._disabled:
            raise _refusal("webhooks are turned off", "http.disable_webhooks")
        if len(text) > rules.max_url_length:
            raise _refusal("the URL is too long", "webhooks.url.max_url_length")
        try:
            url = httpx.URL(text)
        except httpx.InvalidURL as error:
            raise Refusal(422, f"webhook: {error}") from None
        if text.startswith("/") and not url.host:
            return self._check_address("127.0.0.1")
        if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
            raise Refusal(422, "webhook: give an http or https URL, or a path of this server.")
        if rules.require_https and url.scheme != "https":
            raise _refusal("the URL must be https", "webhooks.url.require_https")
        domains = rules.allowed_domains
        if domains is not None and not any(fnmatchcase(url.host, d.lower()) for d in domains):
            raise _refusal(f"{url.host} is not allowed", "webhooks.url.allowed_domains")
        if rules.allowed_ports is not None and _port(url) not in rules.allowed_ports:
            raise _refusal(f"port {_port(url)} is not allowed", "webhooks.url.allowed_ports")
        is_local = url.host.rstrip(".").rpartition(".")[2] == "localhost"
        self._check_address("127.0.0.1" if is_local else url.host)

    def _check_address(self, host: str) -> None:
        try:
            address = ipaddress.ip_address(host)
        except ValueError:
            return
        if isinstance(address, ipaddress.IPv6Address):
            translated = ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else None
            address = address.ipv4_mapped or address.sixtofour or translated or address
        if address.is_loopback or address.is_unspecified:
            if self._rules.disable_loopback:
                raise _refusal("it leads to this machine", "webhooks.url.disable_loopback")
        elif self._rules.disable_private_ips and not _is_public(address):
            raise _refusal("it leads to a private address", "webhooks.url.disable_private_ips")

    async def deliver(self, db: Database, webhook: Webhook) -> None:
        """Make one attempt, and then either forget the webhook or set the time of the next."""
        where, attempt = Where(run_id=webhook.run_id), webhook.attempt + 1
        try:
            async with asyncio.timeout(_TIMEOUT):
                status = await self._post(webhook)
            problem = None if status < 300 else f"status {status}"
            may_pass = status >= 500 or status in (408, 425, 429)
        except Exception as error:
            problem, may_pass = repr(error), not isinstance(error, Refusal)
        if may_pass and attempt < MAX_ATTEMPTS:
            log.warning("The webhook of run %s will be sent again: %s", webhook.run_id, problem)
            due = now(min(2**webhook.attempt, 3600))
            await db.update(db.webhooks, where, attempt=attempt, due_at=due)
            return
        if problem:
            log.error("The webhook of run %s was given up: %s", webhook.run_id, problem)
        await db.delete(db.webhooks, where)

    async def _post(self, webhook: Webhook) -> int:
        self.check(text := webhook.url or webhook.payload["kwargs"]["webhook"])
        url = httpx.URL(text)
        payload = webhook.payload | {"webhook_sent_at": now()}
        body = _json.dumps({k: v for k, v in payload.items() if k in (self._fields or payload)})
        headers = {"content-type": "application/json", **self._headers}
        if not url.host:
            local = httpx.URL("http://localhost").join(url)
            request = httpx.Request("POST", local, content=body, headers=headers)
            return await _send(httpx.ASGITransport(self._own_app), request)
        host = url.raw_host.decode()
        resolve = asyncio.get_running_loop().getaddrinfo
        found = await resolve(host, _port(url), type=socket.SOCK_STREAM)
        addresses = [str(entry[4][0]) for entry in found]
        for address in addresses:
            self._check_address(address)
        # We connect to an address that was checked, since a second look-up might give another.
        headers["host"] = url.netloc.decode()
        while True:
            request = httpx.Request(
                "POST",
                url.copy_with(host=addresses.pop(0)),
                content=body,
                headers=headers,
                extensions={"sni_hostname": host},
            )
            try:
                return await _send(httpx.AsyncHTTPTransport(verify=self._tls), request)
            except httpx.ConnectError:
                if not addresses:
                    raise

    @cached_property
    def _tls(self) -> SSLContext:
        return httpx.create_ssl_context()


async def _send(transport: httpx.AsyncBaseTransport, request: httpx.Request) -> int:
    """Redirects are not followed, and the reply's body is not read. The caller limits the time."""
    async with httpx.AsyncClient(transport=transport, timeout=None) as client:
        return (await client.send(request, stream=True)).status_code


def _is_public(address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bool:
    """To `ipaddress`, these other kinds are global too."""
    is_site_local = isinstance(address, ipaddress.IPv6Address) and address.is_site_local
    return address.is_global and not (address.is_multicast or address.is_reserved or is_site_local)


def _port(url: httpx.URL) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def _refusal(why: str, setting: str) -> Refusal:
    return Refusal(422, f"webhook: {why}. The server's setting for this is {setting}.")
