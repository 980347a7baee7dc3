"""The inspector of ``surestep serve``, in a browser."""

import re

from playwright.sync_api import expect

from tests.inspector.browser import (
    complain,
    decide,
    look_inside,
    press,
    row,
    start,
    state_of,
    status,
)
from tests.support.serving import new_id


def test_threads_are_searched_and_filtered_by_a_url_of_their_own(page, served, sdk):
    word = new_id()[:8]
    start(sdk, "expenses", {"title": f"Taxi {word}", "amount": 30})
    failed = start(sdk, "expenses", {"title": f"Lunch {word}", "amount": -4})
    assert f"Inspector: {served.url}/inspector/" in served.log
    page.goto(f"{served.url}/inspector")
    page.get_by_label("Search").fill(word.upper())
    expect(page.locator(".thread")).to_contain_text(["Lunch", "Taxi"])
    page.get_by_label("Status").select_option("failed")
    page.wait_for_url(re.compile("status=failed"))
    page.reload()
    expect(page.locator(".thread")).to_contain_text(["-4 is not an amount"])
    page.get_by_label("Search").fill(f"{word} graph_id=support")
    expect(page.get_by_text("No thread matches")).to_be_visible()
    page.get_by_label("Search").fill(f"{word} graph_id=expenses")
    page.locator(".thread").click()
    expect(page.locator(".crumb")).to_have_text(failed)


def test_an_agent_is_followed_into_its_helper_and_approved(page, visit, sdk):
    thread = complain(sdk, 1042)
    visit(thread)
    expect(page.locator(".node.chosen.waiting")).to_contain_text("after_model")
    expect(page.locator(".call", has_text="find_order")).to_contain_text("Copper kettle")
    expect(row(page, "tool error")).to_contain_text("no record of this parcel")
    look_inside(page, "tools")
    row(page, "search_policies").click()
    page.reload()
    expect(page.locator(".subgraph .row[aria-current]")).to_contain_text("search_policies")
    expect(page.locator(".change .call")).to_contain_text("damaged on arrival")
    row(page, "Allow 2 calls").click()
    decide(page, "refund", "approve")
    decide(page, "send_email", "approve")
    press(page, "Answer")
    expect(row(page, "All done")).to_be_visible()
    assert "Refunded 64.50" in state_of(sdk, thread)["messages"][-3]["content"]


def test_a_helper_that_a_tool_calls_is_run_again_from_one_of_its_steps(page, visit, sdk):
    visit(complain(sdk, 1042))
    look_inside(page, "tools")
    row(page, "search_policies").click()
    expect(page.locator(".change .call")).to_be_visible()
    press(page, "Edit state")
    expect(page.get_by_role("alert")).to_contain_text("Edit the step that called it.")
    press(page, "Run from here")
    expect(row(page, "Allow 2 calls")).to_have_count(2)


def test_a_failure_is_put_right_by_editing_a_message_and_running_from_there(page, visit, sdk):
    thread = complain(sdk, 500)
    visit(thread)
    expect(page.locator(".card .problem")).to_contain_text("refused the connection")
    expect(page.locator(".node.failed")).to_have_attribute("data-node", "tools")
    row(page, "My kettle").click()
    expect(page.locator("h1")).to_have_text("start")
    press(page, "Edit")
    update = page.get_by_label("Value")
    update.fill(update.input_value().replace("order 500", "order 7"))
    press(page, "Save and run")
    expect(row(page, "Allow 2 calls")).to_be_visible()
    expect(row(page, "refused the connection")).to_be_visible()  # The old branch is kept.
    lanes = page.locator(".lanes circle").evaluate_all("all => all.map(c => c.cx.baseVal.value)")
    assert len(set(lanes)) == 2
    [asked] = [m["content"] for m in state_of(sdk, thread)["messages"] if m["type"] == "human"]
    assert "order 7" in asked


def test_each_question_is_answered_by_itself_and_with_a_form_for_its_schema(page, visit, sdk):
    thread = start(sdk, "expenses", {"title": "Trip", "amount": 900})
    visit(thread)
    verdict = page.locator(".question.open", has_text="Pay this claim?")
    press(verdict, "Answer")
    expect(verdict.get_by_role("alert")).to_have_text("Give a value for decision.")
    verdict.get_by_label("decision").select_option("pay")
    centre = page.locator(".question.open", has_text="Which cost centre?")
    centre.get_by_label("Answer", exact=True).fill("42")
    press(centre, "Answer")
    expect(centre).to_have_count(0)
    verdict.get_by_label("limit").fill("950")
    press(verdict, "Answer")
    expect(status(page)).to_have_text("done")
    state = state_of(sdk, thread)
    assert state["verdict"] == {"decision": "pay", "limit": 950, "note": None}
    assert "centre 42" in state["log"]


def test_a_step_inside_a_subgraph_is_edited_and_run_again(page, visit, sdk):
    thread = start(sdk, "expenses", {"title": "Trip", "amount": 900})
    visit(thread)
    look_inside(page, "review")
    row(page, "check_budget").click()
    expect(page.locator("h1")).to_have_text("check_budget")
    expect(page.locator(".node.chosen")).to_have_attribute("data-node", "check_budget")
    page.keyboard.press("e")
    page.get_by_label("Update").fill('{"title": "Long trip"}')
    press(page, "Save and run")
    expect(page.locator(".steps > .timeline > ol > li > .row", has_text="waiting")).to_have_count(2)
    verdict = page.locator(".question.open", has_text="Pay this claim?")
    verdict.get_by_label("decision").select_option("refuse")
    press(verdict, "Answer")
    expect(verdict).to_have_count(0)
    page.get_by_label("Answer", exact=True).fill("7")
    press(page, "Answer")
    expect(status(page)).to_have_text("done")
    assert state_of(sdk, thread)["title"] == "Long trip"


def test_a_run_is_started_watched_stopped_and_continued(page, served, tmp_path):
    page.goto(f"{served.url}/inspector/#/new?graph=gated")
    page.get_by_label("gate", exact=True).fill(str(tmp_path / "gate"))
    press(page, "Run")
    expect(page.get_by_role("log")).to_contain_text("These words come first")
    expect(page.locator(".node.running")).to_have_attribute("data-node", "speak")
    press(page, "Stop")
    expect(status(page)).to_have_text("unfinished")
    (tmp_path / "gate").touch()
    press(page, "Continue")
    expect(status(page)).to_have_text("done")
    expect(page.locator(".change")).to_contain_text("These words come first")


def test_numbers_stay_exact_secrets_stay_masked_and_findings_show(page, served, visit, sdk):
    thread = start(sdk, "expenses", {"title": "Taxi", "amount": 30})
    visit(thread)
    expect(page.locator(".node:has(.finding)")).to_have_attribute("data-node", "archive")
    press(page, "New input")
    page.get_by_label("receipt").fill(str(2**60 + 1))
    press(page, "Run")
    expect(page.locator(".field", has_text=re.compile("^receipt"))).to_contain_text(str(2**60 + 1))
    expect(status(page)).to_have_text("done")
    assert state_of(sdk, thread)["receipt"] == 2**60 + 1
    press(page, "Edit account")
    expect(page.get_by_label("Value")).to_have_value('"**********"')
    assert "hunter2" not in page.content()


def test_going_back_by_keyboard(page, visit, sdk):
    visit(start(sdk, "expenses", {"title": "Taxi", "amount": 30}))
    for key, title in ("k", "pay"), ("j", "read"), ("ArrowDown", "start"), ("k", "read"):
        page.locator("h1").wait_for()
        page.keyboard.press(key)
        expect(page.locator("h1")).to_have_text(title)
    press(page, "Run from here")
    expect(row(page, "paid 30")).to_have_count(2)
    page.keyboard.press("Escape")
    expect(page.get_by_label("Search")).to_be_visible()


def test_a_narrow_window_shows_one_pane_at_a_time(page, visit, sdk):
    page.set_viewport_size({"width": 360, "height": 700})
    visit(complain(sdk, 1042))
    row(page, "Allow 2 calls").click()
    expect(page.locator(".question")).to_be_visible()
    expect(page.locator(".pane.steps")).to_be_hidden()
    assert page.locator(".pane.step").evaluate("pane => pane.scrollWidth") <= 360
    page.get_by_role("link", name="Graph").click()
    expect(page.locator(".picture")).to_be_visible()


def test_what_is_missing_is_explained(page, visit, sdk):
    visit("nonsense")
    expect(page.get_by_text("Thread nonsense not found.")).to_be_visible()
    visit(sdk.threads.create()["thread_id"])
    expect(page.get_by_text("Nothing has run yet")).to_be_visible()
