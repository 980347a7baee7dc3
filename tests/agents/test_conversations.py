"""Tutorial programs that remember a thread."""

import sqlite3

from langchain_core.messages import HumanMessage

from surestep.checkpoint.memory import MemorySaver
from surestep.checkpoint.postgres import PostgresSaver
from surestep.checkpoint.sqlite import SqliteSaver
from tests.support.fake_services import call
from tests.support.tutorials import bike_shop_workflow, exhibit, museum_graph, say, texts, thread


def test_memory_saver_conversation(api, llm):
    workflow = bike_shop_workflow(llm)
    app = workflow.compile(checkpointer=MemorySaver())
    api.play(["We have tandems.", "They are red.", "What are?", "Hello.", "Hello again."])

    say(app, "Any tandems?", thread("ana"))
    history = say(app, "What colour?", thread("ana"))

    assert history == ["Any tandems?", "We have tandems.", "What colour?", "They are red."]
    assert api.requests[1].texts == history[:3]
    assert say(app, "What colour?", thread("ben")) == ["What colour?", "What are?"]

    # The same builder, compiled without a checkpointer, remembers nothing.
    forgetful = workflow.compile()
    say(forgetful, "Hi", thread("ana"))
    assert say(forgetful, "Hi", thread("ana")) == ["Hi", "Hello again."]


def test_sqlite_saver_conversation(api, llm, tmp_path):
    def one_process_lifetime(text):
        connection = sqlite3.connect(str(tmp_path / "shop.db"), check_same_thread=False)
        try:
            app = bike_shop_workflow(llm).compile(checkpointer=SqliteSaver(connection))
            return app.invoke({"messages": [HumanMessage(content=text)]}, thread("ana"))
        finally:
            connection.close()

    api.play([call("stock_level", part="saddle"), "One left.", "It is reserved."])

    before = one_process_lifetime("Any saddles?")["messages"]
    after = one_process_lifetime("Keep it for me.")["messages"]

    assert after[:4] == before
    assert texts(after[4:]) == ["Keep it for me.", "It is reserved."]
    assert api.requests[-1].roles == ["user", "assistant", "tool", "assistant", "user"]


def check_museum_is_stored(llm, url):
    with PostgresSaver.from_conn_string(url) as checkpointer:
        app = museum_graph(llm).compile(checkpointer=checkpointer)
        saved = app.get_state(thread("room-7"))
        assert saved.next == ()
        assert saved.values["label"] == "Bell, 1620"
        assert texts(saved.values["messages"]) == ["a bronze bell", "Cast in 1620.", "Bell, 1620"]
        assert len(list(app.get_state_history(thread("room-7")))) == 7
        assert app.get_state(thread("room-8")).values == {}


def test_postgres_saver_in_with_block(api, llm, postgres_url):
    api.play(["Cast in 1620.", "Bell, 1620"])
    with PostgresSaver.from_conn_string(postgres_url) as checkpointer:
        checkpointer.setup()
        app = museum_graph(llm).compile(checkpointer=checkpointer)
        app.invoke(exhibit("a bronze bell"), thread("room-7"))

    check_museum_is_stored(llm, postgres_url)


def test_postgres_saver_without_with_or_setup(api, llm, postgres_url):
    """The short form that is often taught.

    In LangGraph `from_conn_string` returns a context manager, which `compile` rejects
    with TypeError; inside `with` but without `setup()` the run fails with UndefinedTable.
    """

    api.play(["Cast in 1620.", "Bell, 1620"])
    checkpointer = PostgresSaver.from_conn_string(postgres_url)
    app = museum_graph(llm).compile(checkpointer=checkpointer)
    app.invoke(exhibit("a bronze bell"), thread("room-7"))

    check_museum_is_stored(llm, postgres_url)
