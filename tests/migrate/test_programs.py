"""Random programs that real LangGraph has run part of the way go on the same under surestep."""

from hypothesis import assume, given, reject
from hypothesis import strategies as st

from surestep.migrate import migrate
from tests.support.building import INPUT, Flaky, Log, answer, api, build, plain
from tests.support.driving import examples
from tests.support.model import Model
from tests.support.programs import programs

CONFIG = {"configurable": {"thread_id": "t"}}


def can_stop(program):
    breaks = any(graph.before or graph.after for graph in program.walk())
    return breaks or any(node.asks or node.fails >= node.attempts for node in program.all_nodes())


def advance(graph, engine, stops=200, durability="sync", input=None):
    """Take the thread through some stops, with one answer at a time, and return its values."""
    for _ in range(stops):
        state = graph.get_state(CONFIG)
        waiting = [i for task in state.tasks if not task.error for i in task.interrupts]
        waiting = [i for i in waiting if i.id not in graph.answered]
        if not (input or state.tasks):
            break
        if waiting:
            question = min(waiting, key=lambda question: question.value)
            graph.answered.add(question.id)
            input = api(engine).Command(resume={question.id: answer(question.value)})
        try:
            graph.invoke(input, CONFIG, durability=durability)
        except Flaky:
            pass
        except api("langgraph").InvalidUpdateError:  # It took a path that surestep does not.
            reject()
        input = None
    return plain(graph.get_state(CONFIG).values)


def finish(graph, engine):
    """See the thread through, and then through one more turn."""
    return advance(graph, engine), advance(graph, engine, input=INPUT)


def start(program, engine, saver, like=None):
    """Build the program. Its nodes remember the failures and answers of the graph ``like``."""
    log = Log()
    graph = build(program, engine, checkpointer=saver, log=log)
    graph.log, graph.answered = log, set(like.answered if like else ())
    if like:
        log._failed.update(like.log._failed)
    return graph


def history(graph, saver):
    """What a front end may have seen and stored, at every depth."""
    seen = {}
    for state in graph.get_state_history(CONFIG):
        tasks = [(t.name, t.error, [(i.id, i.value) for i in t.interrupts]) for t in state.tasks]
        ids = [task.id for task in state.tasks if task.interrupts or task.result]
        facts = state.created_at, state.parent_config, state.metadata, state.next
        seen[state.config["configurable"]["checkpoint_id"]] = plain(state.values), facts, tasks, ids
    return seen, sorted(
        (saved.config["configurable"]["checkpoint_ns"], saved.checkpoint["id"])
        for saved in saver.list(CONFIG)
    )


def test_a_thread_goes_on_from_any_stop(databases):
    @examples(12 if databases.kind == "sqlite" else 4)
    @given(
        programs(without={"shared", "unsaved", "parent"}).filter(can_stop),
        st.integers(1, 4),
        st.sampled_from(["sync", "sync", "exit"]),
    )
    def check(program, stops, durability):
        Model(program).turns(2)  # It rejects a program that is at fault.
        with databases:
            source, target = databases.new(), databases.new()
            their_saver = databases.saver("langgraph", source)
            theirs = start(program, "langgraph", their_saver)
            advance(theirs, "langgraph", stops, durability, INPUT)

            assert [result.status for result, _ in migrate(source, target)] == ["copied"]

            our_saver = databases.saver("surestep", target)
            ours = start(program, "surestep", our_saver, like=theirs)
            assert history(ours, our_saver) == history(theirs, their_saver)
            finished = set(theirs.log.returned)
            theirs.log.returned.clear()
            result = finish(theirs, "langgraph")
            # Where the engines differ even with no migration, LangGraph is no oracle.
            native = start(program, "surestep", api("surestep").InMemorySaver())
            advance(native, "surestep", 1, input=INPUT)
            assume(result == finish(native, "surestep"))
            assert finish(ours, "surestep") == result
            assert finished & set(ours.log.returned) <= set(theirs.log.returned)

    check()
