"""Who hears of a run through LangChain's callbacks, and what each of them is told."""

import asyncio
import contextlib
import functools
import os
from contextvars import ContextVar
from typing import TypedDict
from unittest import mock

import langsmith
import pytest
from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager, CallbackManager
from langchain_core.callbacks import manager as managers
from langchain_core.tracers import context as hooks
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from surestep._langchain import tracing
from surestep.graph import START, StateGraph
from surestep.types import TracePolicy, omit_payload
from tests.support.fake_services import FakeLangSmith


class State(TypedDict):
    card: str


def shop(charge=lambda state: {"card": "charged"}, **options):
    builder = StateGraph(State).add_node("charge", charge, **options)
    return builder.add_edge(START, "charge").compile(name="shop")


class Recorder(BaseCallbackHandler):
    def __init__(self):
        self.inputs, self.outputs = {}, []

    def on_chain_start(self, serialized, inputs, *, name, **kwargs):
        self.inputs[name] = inputs

    def on_chain_end(self, outputs, **kwargs):
        self.outputs.append(outputs)


def patching_init(handler):
    original = BaseCallbackManager.__init__

    @functools.wraps(original)
    def init(manager, *args, **kwargs):
        original(manager, *args, **kwargs)
        manager.add_handler(handler)

    return mock.patch.object(BaseCallbackManager, "__init__", init)


def adding(handler, configure):
    @functools.wraps(configure)
    def patched(*args, **kwargs):
        manager = configure(*args, **kwargs)
        manager.add_handler(handler)
        return manager

    return patched


def patching_the_function_that_configures(handler):
    return mock.patch.object(managers, "_configure", adding(handler, managers._configure))


def patching_the_method_that_configures(handler):
    method = classmethod(adding(handler, CallbackManager.configure.__func__))
    return mock.patch.object(CallbackManager, "configure", method)


@contextlib.contextmanager
def registered(*hook):
    hooks.register_configure_hook(*hook)
    try:
        yield
    finally:
        hooks._configure_hooks.pop()


def setting_a_context_variable(handler):
    return registered(ContextVar("hook", default=handler), True)


@contextlib.contextmanager
def setting_an_environment_variable(handler, value="true"):
    class Shared(Recorder):
        def __init__(self):
            self.inputs, self.outputs = handler.inputs, handler.outputs

    with (
        registered(ContextVar("hook", default=None), True, Shared, "SHOP_TRACING"),
        mock.patch.dict(os.environ, SHOP_TRACING=value),
    ):
        yield


@pytest.mark.parametrize("shortcut", [True, False])
@pytest.mark.parametrize(
    "attach",
    [
        patching_init,
        patching_the_function_that_configures,
        patching_the_method_that_configures,
        setting_a_context_variable,
        setting_an_environment_variable,
    ],
)
def test_a_handler_that_attaches_itself_hears_the_nodes(attach, shortcut, monkeypatch):
    if not shortcut:
        monkeypatch.setattr(tracing, "_may_add_handlers", lambda: True)
    graph, handler, tracer = shop(), Recorder(), tracing.CallbackTracer()
    assert not tracer.listens({})
    with attach(handler):
        graph.invoke({"card": "4242"})
    assert list(handler.inputs) == ["shop", "charge"]
    assert not tracer.listens({})


def test_a_hook_that_is_switched_off_does_not_listen():
    with setting_an_environment_variable(Recorder(), "false"):
        assert not tracing.CallbackTracer().listens({})


HIDDEN = TracePolicy(process_inputs=omit_payload, process_outputs=omit_payload)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_trace_policy_is_for_tracers_and_not_for_other_handlers(is_async):
    graph, own, tracer = shop(trace_policy=HIDDEN), Recorder(), RunCollectorCallbackHandler()
    arguments = {"card": "4242"}, {"callbacks": [own, tracer]}
    asyncio.run(graph.ainvoke(*arguments)) if is_async else graph.invoke(*arguments)
    [node] = tracer.traced_runs[0].child_runs
    assert (node.inputs, node.outputs) == ({}, {})
    assert (own.inputs["charge"], own.outputs[0]) == ({"card": "4242"}, {"card": "charged"})


def test_a_trace_policy_leaves_astream_events_alone():
    async def read():
        events = shop(trace_policy=HIDDEN).astream_events({"card": "4242"})
        return [event["data"] async for event in events if event["name"] == "charge"]

    given, returned = {"card": "4242"}, {"card": "charged"}
    expected = [{"input": given}, {"chunk": returned}, {"input": given, "output": returned}]
    assert asyncio.run(read()) == expected


def test_a_trace_policy_that_fails_records_nothing(caplog):
    graph = shop(trace_policy=TracePolicy(process_inputs=lambda state: 1 / 0))
    tracer = RunCollectorCallbackHandler()
    assert graph.invoke({"card": "4242"}, {"callbacks": [tracer]}) == {"card": "charged"}
    assert tracer.traced_runs[0].child_runs[0].inputs == {}
    assert "ZeroDivisionError" in caplog.text


def test_langsmiths_current_run_is_the_nodes():
    graph = shop(lambda state: {"card": langsmith.get_current_run_tree().name})
    with FakeLangSmith() as server:
        client = langsmith.Client(server.url, api_key="unused", auto_batch_tracing=False)
        with langsmith.tracing_context(enabled=True, client=client):
            assert graph.invoke({"card": ""}) == {"card": "charge"}
    assert langsmith.get_current_run_tree() is None


@pytest.mark.parametrize("shortcut", [True, False])
def test_an_inline_handler_hears_each_end_in_a_context_of_its_own(shortcut, monkeypatch):
    if not shortcut:
        monkeypatch.setattr(tracing, "_unshielded_end", lambda run: None)
    mark, heard = ContextVar("mark", default=None), []

    class Inline(BaseCallbackHandler):
        run_inline = True

        def on_chain_end(self, outputs, *, run_id, parent_run_id, tags):
            heard.append((outputs, parent_run_id is None, tags, mark.get()))
            mark.set("set by the handler")

    async def main():
        await shop().ainvoke({"card": "4242"}, {"callbacks": [Inline()]})
        assert mark.get() is None

    asyncio.run(main())
    charged = {"card": "charged"}
    assert heard == [(charged, False, ["graph:step:1"], None), (charged, True, [], None)]


def test_a_handler_that_waits_hears_the_end_of_a_node_whose_run_is_cancelled_meanwhile():
    async def main():
        heard = asyncio.Event()

        class Slow(BaseCallbackHandler):
            run_inline = True

            async def on_chain_end(self, outputs, **kwargs):
                run.cancel()
                await asyncio.sleep(0)
                heard.set()

        run = asyncio.create_task(shop().ainvoke({"card": "4242"}, {"callbacks": [Slow()]}))
        with pytest.raises(asyncio.CancelledError):
            await run
        await asyncio.wait_for(heard.wait(), 10)

    asyncio.run(main())


def test_a_patch_of_the_managers_end_is_not_passed_over():
    original, ended = managers.AsyncCallbackManagerForChainRun.on_chain_end, []

    @functools.wraps(original)
    async def patched(run, outputs):
        ended.append(outputs)
        await original(run, outputs)

    recorder = Recorder()
    recorder.run_inline = True
    with mock.patch.object(managers.AsyncCallbackManagerForChainRun, "on_chain_end", patched):
        asyncio.run(shop().ainvoke({"card": "4242"}, {"callbacks": [recorder]}))
    assert ended == recorder.outputs == [{"card": "charged"}] * 2
