"""The page keeps what has been typed, opened and scrolled to, and everything stays in reach."""

import re
from pathlib import Path

from playwright.sync_api import expect

from tests.inspector import model
from tests.inspector.browser import (
    catch_up,
    complain,
    look_inside,
    on_both_databases,
    on_postgres,
    press,
    row,
    start,
    state_of,
    status,
)
from tests.support.serving import new_id, until


@on_postgres
def test_the_url_of_a_step_in_a_subgraph_outlasts_many_later_steps(page, visit, sdk):
    thread = complain(sdk, 1042)
    visit(thread)
    look_inside(page, "tools")
    row(page, "search_policies").click()
    for _ in range(45):
        sdk.threads.update_state(thread, None, as_node="__amend__")
    page.reload()
    expect(page.locator(".subgraph .row[aria-current]")).to_contain_text("search_policies")
    expect(page.locator(".change .call")).to_contain_text("damaged on arrival")
    for _ in range(2):
        rows = page.locator(".row").count()
        press(page, "Show newer steps")
        expect(page.locator(".row")).not_to_have_count(rows)
    expect(page.get_by_text("Jump to the newest step")).to_have_count(0)


def test_every_branch_of_a_fan_out_has_a_label_and_a_form(page, visit, sdk):
    thread = start(sdk, "fan_out", {"n": 45})
    visit(thread)
    labels = [f"n: {n}" for n in range(45)]
    press(page, "40 more")
    expect(page.locator(".toggle")).to_have_text([f"inside ship · {label}" for label in labels])
    more = page.get_by_role("button", name="Show more (5 tasks left)")
    more.press("Enter")
    expect(page.locator(".card > .heading code")).to_have_text(labels)
    expect(page.locator(".pane.step :focus")).to_have_count(1)  # The button has gone.

    last = page.locator(".question", has_text="item 44?")
    last.get_by_label("Answer", exact=True).fill("by air")
    page.reload()
    more.click()
    press(last, "Answer")
    expect(page.locator(".question.open")).to_have_count(44)
    expect(status(page)).to_have_text("waiting")
    assert state_of(sdk, thread)["log"] == ["by air"]


@on_both_databases
def test_the_list_keeps_its_search_and_place_and_its_pages_join_up(page, served, sdk):
    word = f"w{new_id()[:8]}"
    ids = [sdk.threads.create(metadata={"batch": word})["thread_id"] for _ in range(50)][::-1]
    page.goto(f"{served.url}/inspector/#/?q={word}")
    expect(page.locator(".thread")).to_have_count(40)
    sdk.threads.delete(ids[0])
    for _ in range(3):
        sdk.threads.create()
    press(page, "Show more")
    expect(page.locator(".thread .id")).to_have_text(ids)
    sdk.threads.create(metadata={"batch": word})

    wanted = page.locator(".thread", has_text=ids[45])
    for go_back in page.go_back, lambda: page.keyboard.press("Escape"):
        wanted.click()
        expect(page.get_by_text("Nothing has run yet")).to_be_visible()
        go_back()
        expect(wanted).to_be_in_viewport()
        expect(wanted).to_be_focused()
    page.reload()
    expect(wanted).to_be_in_viewport()
    expect(page.get_by_label("Search")).to_have_value(word)


def test_a_button_keeps_the_focus(page, visit, sdk):
    thread = start(sdk, "counting", {"n": 0}, config={"recursion_limit": 1})
    visit(thread)
    press(page, "New input")
    page.get_by_label("qty").fill("4")
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="New input")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_label("qty")).to_have_value("4")
    page.keyboard.press("Escape")

    visit(thread := start(sdk, "failing", {"n": 0}))
    retry = page.get_by_role("button", name="Retry")
    with page.expect_response(lambda response: response.request.method == "POST"):
        retry.press("Enter")
    until(lambda: sdk.threads.get(thread)["status"] == "error")
    # While a run is under way, the page leaves the subgraph's step for its caller's.
    waiting = sdk.runs.create(thread, "failing", after_seconds=3600)
    catch_up(page)
    expect(page.locator("h1")).to_have_text("pricing")
    sdk.runs.cancel(thread, waiting["run_id"], wait=True)
    catch_up(page)
    expect(status(page)).to_have_text("failed")
    expect(retry).to_be_enabled()
    expect(retry).to_be_focused()


@on_postgres
def test_tool_calls_stream_and_the_newest_tokens_stay_in_sight(page, visit, sdk):
    model.speech.clear()
    new = sdk.threads.create(thread_id=f"Zoë's #1? 50% {new_id()}", graph_id="support")
    visit(new["thread_id"])
    press(page, "New input")
    page.get_by_label("Message", exact=True).fill("Ramble.")
    press(page, "Run")
    tokens = page.get_by_role("log")
    expect(tokens).to_contain_text("word latest")
    expect(tokens.locator(".text").first).to_have_text('find_order {"number": 7}')
    page.locator(".pane.step").evaluate("pane => pane.scrollTo(0, 10000)")
    text = tokens.locator(".text").last.bounding_box()
    assert text["height"] > 300 and 800 < text["y"] + text["height"] <= 900
    model.speech.set()
    expect(status(page)).to_have_text("done")


def test_a_server_that_is_lost_or_hangs_is_reported_in_sight(page, visit, sdk):
    page.clock.install()
    visit(complain(sdk, 1042))
    page.get_by_role("heading", name="Checkpoint").scroll_into_view_if_needed()
    notice = page.locator(".connection")
    page.context.set_offline(True)
    catch_up(page)
    expect(notice).to_contain_text("does not answer")
    expect(notice).to_be_in_viewport()
    page.context.set_offline(False)
    catch_up(page)
    expect(notice).to_be_empty()

    held = []
    page.route("**/api/revision?*", lambda route: held.append(route))
    with page.expect_request("**/api/revision?*"):
        page.evaluate("dispatchEvent(new Event('focus'))")
    page.clock.fast_forward(6000)
    expect(notice).to_contain_text("may be out of date")
    page.unroute_all()
    catch_up(page)
    expect(notice).to_be_empty()


def test_all_of_a_long_text_is_copied_and_saved(page, visit, sdk):
    text = 'A "line"\n' * 30_000
    visit(start(sdk, "routed", {"n": 0, "value": text}, interrupt_before=["split"]))
    field = page.locator(".field", has_text=re.compile("^value"))
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    press(field, "Copy")
    expect(field).to_contain_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == text
    with page.expect_download() as saved:
        press(field, "Save")
    assert saved.value.suggested_filename == "value.txt"
    assert Path(saved.value.path()).read_text() == text
