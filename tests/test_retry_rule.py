"""The default retry rule and its waits, on the errors that real clients raise."""

import asyncio
import socket
import time
import urllib.request
from email.utils import formatdate

import aiohttp
import anthropic
import botocore.config
import botocore.session
import httpx
import openai
import pytest
import requests
from google import genai
from langchain_core import exceptions
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import ChatOpenAI

from surestep.types import RetryPolicy, default_retry_on
from surestep.types._policies import retry_delay
from tests.support.fake_services import _Service


class FailingServer(_Service):
    """Answers with an HTTP status, hangs up at once, or hangs up within the body."""

    outcome = 500
    retry_after = "7"

    def _handle(self, http, body):
        if self.outcome == "hang up":
            return
        body = b'{"error": {"message": "No."}}'
        is_cut = self.outcome == "cut short"
        http.send_response(200 if is_cut else self.outcome)
        http.send_header("Content-Type", "application/json")
        http.send_header("Content-Length", str(len(body) + is_cut))
        http.send_header("Retry-After", self.retry_after)
        http.end_headers()
        http.wfile.write(body)


@pytest.fixture
def server():
    with FailingServer() as server:
        yield server


def with_aiohttp(url):
    async def get():
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            await (await session.get(url)).read()

    asyncio.run(get())


def with_urllib(url):
    with urllib.request.urlopen(url) as response:
        response.read()


def with_requests(url):
    requests.get(url).raise_for_status()


def with_httpx(url):
    httpx.get(url).raise_for_status()


def with_openai(url):
    openai.OpenAI(base_url=url, api_key="unused", max_retries=0).models.list()


def with_anthropic(url):
    anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0).models.list()


def with_gemini(url):
    with genai.Client(api_key="unused", http_options={"base_url": url}) as client:
        client.models.generate_content(model="any", contents="Hello")


def with_botocore(url):
    botocore.session.Session().create_client(
        "bedrock-runtime",
        region_name="us-east-1",
        endpoint_url=url,
        aws_access_key_id="unused",
        aws_secret_access_key="unused",
        config=botocore.config.Config(retries={"total_max_attempts": 1}, defaults_mode="legacy"),
    ).converse(modelId="any")


def with_langchain_openai(url):
    ChatOpenAI(model="any", base_url=url, api_key="unused", max_retries=0).invoke("Hello")


def with_langchain_gemini(url):
    ChatGoogleGenerativeAI(model="any", base_url=url, api_key="unused", max_retries=1).invoke("Hi")


PLAIN_CLIENTS = [with_aiohttp, with_urllib, with_requests, with_httpx]
SDKS = [with_openai, with_anthropic, with_gemini, with_botocore]
CLIENTS = [*PLAIN_CLIENTS, *SDKS, with_langchain_openai, with_langchain_gemini]
STEADY = RetryPolicy(jitter=False)


def error_from(client, url):
    try:
        client(url)
    except Exception as error:
        return error
    pytest.fail("The request did not fail.")


@pytest.mark.parametrize("client", CLIENTS)
def test_only_what_may_pass_is_retried(client, server):
    expected = {400: False, 403: False, 429: True, 503: True, "hang up": True, "cut short": True}
    found = {}
    for server.outcome in expected:
        found[server.outcome] = default_retry_on(error_from(client, server.url))
    assert found == expected


@pytest.mark.parametrize("client", PLAIN_CLIENTS)
def test_a_refused_connection_is_retried(client):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert default_retry_on(error_from(client, f"http://127.0.0.1:{deaf.getsockname()[1]}"))


@pytest.mark.parametrize("client", [with_urllib, with_requests])
def test_a_bad_url_is_not_retried(client):
    assert not default_retry_on(error_from(client, "no-such-scheme:"))


def test_langchains_own_verdict_comes_first():
    assert not default_retry_on(exceptions.ContextOverflowError("Too long."))
    assert not default_retry_on(exceptions.ModelAuthenticationError("No key."))

    class Flaky(ValueError):
        is_retryable = True

    assert default_retry_on(Flaky())


def test_only_an_unknown_error_is_judged_by_its_cause():
    def raised(error, cause):
        error.__cause__ = cause
        return error

    assert not default_retry_on(raised(Exception(), KeyError()))
    assert not default_retry_on(raised(ValueError(), ConnectionError()))
    circular = Exception()
    assert default_retry_on(raised(circular, circular))


@pytest.mark.parametrize("client", CLIENTS)
def test_retry_after_lengthens_the_wait(client, server):
    server.outcome = 429
    error = error_from(client, server.url)
    assert [retry_delay(STEADY, failures, error) for failures in (1, 5)] == [7, 8]


def test_retry_after_is_bounded_and_may_be_a_date_or_nonsense(server):
    def wait(header):
        server.retry_after = header
        return retry_delay(STEADY, 1, error_from(with_requests, server.url))

    assert wait("86400") == wait("9" * 400) == STEADY.max_interval
    assert 30 < wait(formatdate(time.time() + 100, usegmt=True)) <= 100
    assert {wait(header) for header in ("soon", "nan", "-1", "", formatdate(0))} == {0.5}


def test_waits_grow_up_to_the_limit():
    waits = [retry_delay(STEADY, failures, Exception()) for failures in (1, 2, 3, 20, 5000)]
    assert waits == [0.5, 1, 2, 128, 128]
    jittered = {retry_delay(RetryPolicy(), 1, Exception()) for _ in range(20)}
    assert len(jittered) > 1 and 0.5 <= min(jittered) <= max(jittered) <= 1.5
