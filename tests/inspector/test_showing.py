"""What the page shows is so."""

import re

import pytest
from playwright.sync_api import expect

from tests.inspector.browser import (
    catch_up,
    look_inside,
    on_both_databases,
    on_postgres,
    press,
    row,
    start,
    status,
)
from tests.support.serving import human, new_id


def walked(page):
    return set(page.locator(".edge.walked").evaluate_all("all => all.map(e => e.dataset.edge)"))


def with_value(sdk, value, **options):
    return start(sdk, "routed", {"n": 0, "value": value}, interrupt_before=["split"], **options)


@on_both_databases
def test_a_failure_opens_at_the_node_that_raised_with_the_input_that_it_got(page, visit, sdk):
    thread = start(sdk, "failing", {"n": 1, "qty": 2}, metadata={"ticket": "T-17"})
    visit(thread)
    expect(page.locator("h1")).to_have_text("price")
    expect(page.locator(".card .problem")).to_contain_text("KeyError('qty')")
    page.get_by_text("Traceback", exact=True).click()
    expect(page.locator(".traceback")).to_contain_text('else state["qty"]')
    expect(page.get_by_role("region", name="Context")).to_contain_text("is_fixedfalse")
    expect(page.get_by_role("region", name="Metadata")).to_contain_text("T-17")
    page.locator(".card .field", has_text="input").locator("summary").click()
    expect(page.locator(".card .nested .key")).to_have_text(["n"])

    press(page, "Change context")
    page.get_by_label("is_fixed").select_option("true")
    press(page.locator("dialog"), "Retry")
    expect(status(page)).to_have_text("done")
    expect(page.get_by_role("region", name="Context")).to_contain_text("is_fixedtrue")
    expect(row(page, "went back")).to_have_count(0)


def test_a_result_stands_under_its_own_call_although_ids_repeat(page, visit, sdk):
    def turn(*names):
        calls = [{"id": "call_0", "name": name, "args": {}} for name in names]
        results = [{"type": "tool", "tool_call_id": "call_0", "content": f"of {n}"} for n in names]
        return [{"type": "ai", "content": "", "tool_calls": calls}, *results]

    visit(with_value(sdk, [*turn("one"), *turn("two", "three")]))
    calls = page.locator(".stacked .call")
    expect(calls).to_have_text(
        [re.compile(rf"^{n}{{}}resultof {n}\w+$") for n in ("one", "two", "three")]
    )


def test_the_picture_marks_only_the_edges_that_were_taken(page, visit, sdk):
    visit(start(sdk, "routed", {"n": 0}))
    expect(page.locator(".node.chosen")).to_have_count(2)
    assert walked(page) == {
        *("start → split", "split → left", "split → right"),
        *("left → after_left", "right → small", "after_left → end", "small → end"),
    }


@on_postgres
def test_a_supervisor_with_five_workers_fits_and_its_handoff_is_done(page, visit, sdk):
    visit(start(sdk, "team", human("Where is order 7?")))
    expect(page.locator(".node")).to_have_count(8)
    pane = page.locator(".pane.graph").bounding_box()
    for box in (node.bounding_box() for node in page.locator(".node").all()):
        assert box["height"] > 24 and 0 < box["x"] - pane["x"] < pane["width"] - box["width"]
    assert walked(page) == {
        *("start → supervisor", "supervisor → order_clerk"),
        *("order_clerk → supervisor", "supervisor → end"),
    }
    look_inside(page, "supervisor")
    row(page, "hands off to order_clerk").click()
    expect(page.locator(".title .pill")).to_have_text("done")
    expect(page.locator(".card")).to_contain_text('hand_over(worker: "order_clerk")')


@on_postgres
def test_a_search_shows_what_matched_and_says_when_it_is_out_of_date(page, served, sdk):
    word = f"w{new_id()[:8]}"
    value = {word: "see https://example.com/?page=2 for the Blue Kettle", "chat": human("Hi")}
    thread = with_value(sdk, value, metadata={"user": "ana maria"})
    sdk.runs.wait(thread, "routed")  # This run has no metadata.
    page.goto(f"{served.url}/inspector/")
    page.get_by_label("Search").fill(f'{word} page=2 "blue kettle" user="ana maria"')
    expect(page.locator("mark")).to_have_text([word, "page=2", "Blue Kettle", "ana maria"])
    expect(page.locator(".match code").last).to_have_text("metadata.user")
    page.get_by_label("Search").fill(f"{word} role")
    expect(page.get_by_text("No thread matches")).to_be_visible()
    page.get_by_label("Search").fill(word)
    expect(page.locator(".thread")).to_have_count(1)
    with_value(sdk, word)
    catch_up(page)
    press(page, "Refresh")
    expect(page.locator(".thread")).to_have_count(2)


@pytest.mark.parametrize("text", ["שלום iPhone תודה", "iPhone مرحبا بكم Wi-Fi شكرا جزيلا"])
def test_clauses_that_read_from_the_right_stay_in_order(page, visit, sdk, text):
    visit(with_value(sdk, text))
    first, last = text.split()[text.startswith("iPhone")], text.split()[-1]
    left_of = """(element, word) => {
        const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
        while (!texts.nextNode().data.includes(word));
        const [range, start] = [new Range(), texts.currentNode.data.indexOf(word)];
        range.setStart(texts.currentNode, start);
        range.setEnd(texts.currentNode, start + 1);
        return range.getBoundingClientRect().left;
    }"""
    for place in page.locator(".value .text", has_text=last), row(page, last):
        assert place.evaluate(left_of, first) > place.evaluate(left_of, last)
