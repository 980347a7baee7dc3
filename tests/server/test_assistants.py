from tests.support.serving import EMPTY, new_id, status_of


def test_each_graph_has_an_assistant_with_the_id_that_clients_expect(client):
    [found] = client.assistants.search(graph_id="echo", metadata={"created_by": "system"})
    assert (found["name"], found["assistant_id"]) == (
        "echo",
        "046b5dc7-2108-582c-9c6c-31d556d138f0",
    )


def test_versions_are_kept_and_can_be_chosen(client):
    def context():
        return client.runs.wait(None, id, input={})["seen"]["context"]

    id = client.assistants.create("settings", context={"tone": "a"}, metadata={"x": 1})[
        "assistant_id"
    ]
    second = client.assistants.update(id, context={"size": 2}, metadata={"y": 2})
    assert (second["version"], second["metadata"]) == (2, {"x": 1, "y": 2})
    assert context() == {"tone": "plain", "size": 2}
    assert client.assistants.set_latest(id, 1)["version"] == 1
    assert context() == {"tone": "a", "size": 1}
    assert client.assistants.update(id, name="third")["version"] == 3
    assert [one["version"] for one in client.assistants.get_versions(id)] == [3, 2, 1]
    assert status_of(client.assistants.set_latest, id, 9) == 404


def test_a_runs_context_is_laid_over_the_assistants(client):
    id = client.assistants.create("settings", context={"tone": "a", "size": 2})["assistant_id"]
    seen = client.runs.wait(None, id, input={}, context={"size": 3, "other": 1})["seen"]
    assert (seen["context"], seen["assistant_id"]) == ({"tone": "a", "size": 3}, id)
    both = {"context": {"size": 3}, "config": {"configurable": {"tone": "b"}}}
    assert status_of(client.runs.create, None, id, **both) == 400


def test_search_pages_and_counts(client):
    word = new_id()
    for letter in "abc":
        client.assistants.create("echo", name=f"{word} {letter}")
    options = {"name": word.upper(), "sort_by": "name", "sort_order": "asc", "limit": 2}
    first = client.assistants.search(**options, select=["name"], response_format="object")
    assert first == {"assistants": [{"name": f"{word} {x}"} for x in "ab"], "next": "2"}
    assert client.assistants.search(**options, offset=2, response_format="object")["next"] is None
    assert client.assistants.count(name=word) == 3


def test_creating_twice_and_deleting_with_threads(client, thread):
    id = client.assistants.create("echo", name="first")["assistant_id"]
    assert status_of(client.assistants.create, "echo", assistant_id=id) == 409
    again = client.assistants.create("echo", assistant_id=id, if_exists="do_nothing")
    assert again["name"] == "first"
    client.runs.wait(thread, id, input={"text": "a"})
    client.assistants.delete(id, delete_threads=True)
    assert status_of(client.assistants.get, id) == status_of(client.threads.get, thread) == 404


def test_schemas_drawing_and_subgraphs(client):
    schemas = client.assistants.get_schemas("settings")
    assert set(schemas["context_schema"]["properties"]) == {"tone", "size"}
    assert set(schemas["state_schema"]["properties"]) == {"seen"}
    edges = client.assistants.get_graph("nested", xray=True)["edges"]
    assert {"source": "child:enter", "target": "child:confirm"} in edges
    assert list(client.assistants.get_subgraphs("nested")) == ["child"]


def test_factories_get_the_config_or_the_runtime(client, thread):
    config = {"configurable": {"flavour": "mint"}}
    assert client.runs.wait(None, "factory", input=EMPTY, config=config) == {"log": ["mint"]}
    client.runs.wait(thread, "connected", input=EMPTY, context={"tone": "warm"})
    assert client.threads.get_state(thread)["values"] == {"log": [["guest", "warm"]]}
