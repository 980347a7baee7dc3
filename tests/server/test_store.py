from tests.support.serving import new_id, status_of


def test_clients_and_graphs_share_items(client):
    box = new_id()
    client.store.put_item([box], "from-client", {"n": 1})
    assert client.runs.wait(None, "memory", input={"box": box})["found"] == {"n": 1}
    [item] = client.store.search_items([box], filter={"n": 2})["items"]
    assert (item["namespace"], item["key"]) == ([box], "from-graph")
    assert client.store.list_namespaces(prefix=[box]) == {"namespaces": [[box]]}
    client.store.delete_item([box], "from-graph")
    assert client.store.get_item([box], "from-graph") is None
    assert status_of(client.store.put_item, [], "key", {}) == 422


def test_a_query_ranks_by_the_projects_embedding(client):
    box = new_id()
    for word in ("cat", "boat", "soup"):
        client.store.put_item([box], word, {"text": f"about a {word}"})
    best, second = client.store.search_items([box], query="my boat", limit=2)["items"]
    assert best["key"] == "boat" and best["score"] > second["score"]
