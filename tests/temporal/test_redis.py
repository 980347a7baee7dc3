"""What a managed Redis does to live events: it evicts, it fails over, and its URL has options."""

from contextlib import aclosing, closing

import pytest
from redis import Redis as Admin

from surestep.temporal._live import Live
from tests.support.fleet import Redis
from tests.support.proxy import Proxy

pytestmark = pytest.mark.anyio


class Process(Live):
    def __init__(self, url):
        super().__init__(url, "test:", None, bytes)

    aclose = Live.close

    async def say(self, thread, name):
        self.publish(thread, None, name, b"\xff")
        await self.flush(thread)

    async def follow(self, thread):
        return closing(await self.listen(thread, None, lambda name: True, None))


async def names_until(last, reader):
    names = []
    while last not in names:
        names += [event.name for event in await reader.take(10)]
    return names


async def test_evicted_events_leave_a_gap(redis, name):
    async with aclosing(Process(redis.url)) as live:
        with await live.follow(name) as reader, Admin.from_url(redis.url) as admin:
            await live.say(name, "first")
            assert await names_until("first", reader) == ["first"]
            await live.say(name, "evicted")
            assert admin.delete(f"test:{name}")
            await live.say(name, "last")
            assert await names_until("last", reader) == ["gap", "last"]


async def test_streams_recover_once_the_name_leads_to_a_new_primary(redis, name):
    with Redis() as old, Proxy(f"{old.ready().url}/0") as address:
        async with (
            aclosing(Process(address.url)) as worker,
            aclosing(Process(address.url)) as front,
        ):
            with await front.follow(name) as reader, Admin.from_url(old.url) as admin:
                await worker.say(name, "first")
                assert await names_until("first", reader) == ["first"]
                address.port = int(redis.url.rpartition(":")[2])
                admin.replicaof("127.0.0.1", address.port)
                await worker.say(name, "refused")
                await worker.say(name, "last")
                assert await names_until("last", reader) == ["gap", "last"]


async def test_the_options_of_a_shared_url_do_not_break_streams(redis, name):
    options = "decode_responses=true&protocol=3&max_connections=1&socket_timeout=0.01"
    async with aclosing(Process(f"{redis.url}?{options}")) as live:
        with await live.follow(name) as reader:
            assert await reader.take(0.1) == []
            await live.say(name, "last")
            assert [(event.name, event.data) for event in await reader.take(10)] == [
                ("last", b"\xff")
            ]
    with pytest.raises(ValueError, match="an option that cannot be used"):
        Process(f"{redis.url}?colour=red")
