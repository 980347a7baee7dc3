"""The page does what was asked, once, and nothing else."""

import json

from playwright.sync_api import expect

from tests.inspector.browser import (
    catch_up,
    complain,
    decide,
    on_both_databases,
    on_postgres,
    press,
    row,
    start,
    state_of,
    status,
)
from tests.inspector.model import LARGE_ID, LETTER
from tests.support.serving import human, until


def results(sdk, thread):
    return {
        m["name"]: m["content"] for m in state_of(sdk, thread)["messages"] if m["type"] == "tool"
    }


def click_twice(page, sdk, thread, label):
    """Click again 480 ms later, by which time the run has ended and the page shows that."""
    button, runs = page.get_by_role("button", name=label, exact=True), len(sdk.runs.list(thread))
    button.hover()
    page.clock.pause_at(page.evaluate("Date.now() / 1000") + 3600)
    with page.expect_response(lambda response: response.request.method == "POST") as posted:
        button.click()
    until(lambda: sdk.threads.get(thread)["status"] != "busy")
    page.clock.run_for(480)
    catch_up(page)
    button.click(force=True)
    page.clock.resume()
    expect(button).to_be_enabled()
    assert len(sdk.runs.list(thread)) == runs + 1
    return posted.value.request.post_data_json


@on_both_databases
def test_a_second_click_does_not_answer_the_next_question(page, visit, sdk):
    thread = start(sdk, "support", human("Refund twice."))
    [asked] = sdk.threads.get_state(thread)["interrupts"]
    page.clock.install()
    visit(thread)
    decide(page, "refund", "approve")
    sent = click_twice(page, sdk, thread, "Answer")
    assert sent["command"] == {"resume": {asked["id"]: {"decisions": [{"type": "approve"}]}}}
    expect(row(page, "Allow refund(number: 2")).to_be_visible()
    press(page, "Answer")  # However late a click comes, the next call has no decision yet.
    expect(page.get_by_role("alert")).to_have_text("Give a decision on refund.")


def test_a_second_click_does_not_retry_again(page, visit, sdk):
    thread = start(sdk, "failing", {"n": 0})
    page.clock.install()
    visit(thread)
    click_twice(page, sdk, thread, "Retry")


def test_nothing_is_done_to_a_thread_that_has_moved_on_unseen(page, visit, sdk):
    thread = start(sdk, "routed", {"n": 0}, interrupt_before=["left", "small"])
    visit(thread)
    expect(page.locator("h1")).to_have_text("left, right")
    page.route("**/api/revision?*", lambda route: route.abort())
    sdk.runs.wait(thread, "routed", interrupt_before=["small"])
    press(page, "Continue")
    expect(page.get_by_role("alert")).to_contain_text("has changed since it was shown")
    assert "small" not in state_of(sdk, thread)["log"]


def test_an_answer_that_comes_too_late_says_so_although_its_form_has_gone(page, visit, sdk):
    thread = start(sdk, "support", human("Refund twice."))
    visit(thread)
    decide(page, "refund", "reject")
    # The page's polling fails until Answer makes it ask for the thread.
    asked = []
    page.on("request", lambda request: "api/thread?" in request.url and asked.append(request))
    page.route("**/api/revision?*", lambda route: route.continue_() if asked else route.abort())
    expect(page.locator(".connection")).to_contain_text("does not answer")
    sdk.runs.wait(thread, "support", command={"resume": {"decisions": [{"type": "approve"}]}})
    press(page, "Answer")
    expect(page.locator(".review")).to_contain_text("number2")
    expect(page.get_by_role("alert")).to_contain_text("nothing was done")
    press(page, "Dismiss")
    expect(page.get_by_role("alert")).to_have_count(0)


@on_both_databases
def test_each_call_is_shown_whole_and_has_its_own_decision(page, visit, sdk):
    thread = start(sdk, "support", human("Close my account."))
    visit(thread)
    expect(row(page, "Allow 2 calls: send_email, delete_file?")).to_be_visible()
    expect(decide(page, "send_email", "reject")).to_contain_text(LETTER)
    page.get_by_label("Reason").fill("Too harsh.")
    press(page, "Answer")
    expect(page.get_by_role("alert")).to_have_text("Give a decision on delete_file.")
    expect(decide(page, "delete_file", "edit")).to_contain_text(str(LARGE_ID))
    page.get_by_label("path", exact=True).fill("old.txt")
    press(page, "Answer")
    expect(status(page)).to_have_text("done")
    found = results(sdk, thread)
    row(page, "reject send_email, edit delete_file").click()
    expect(row(page, "tool error")).to_have_count(0)
    expect(page.locator(".decided")).to_contain_text(
        ["decisionrejectmessageToo harsh.", f"pathold.txtversion{LARGE_ID}"]
    )
    assert "with reason: Too harsh." in found["send_email"]
    assert f"Would delete old.txt, version {LARGE_ID}." in found["delete_file"]


def test_a_question_about_one_call_is_edited_from_the_models_arguments(page, visit, sdk):
    thread = start(sdk, "per_call", human("Close my account."))
    visit(thread)
    deletion = page.locator(".card", has=page.get_by_label("Decision on delete_file"))
    expect(deletion.locator("> .heading")).to_contain_text('delete_file(path: "ana.txt"')
    decide(page, "send_email", "respond").get_by_label("Result").fill("Phoned instead.")
    decide(page, "delete_file", "edit").get_by_label("path", exact=True).fill("old.txt")
    press(deletion, "Answer")
    expect(deletion).to_have_count(0)
    press(page, "Answer")
    expect(status(page)).to_have_text("done")
    found = results(sdk, thread)
    expect(row(page, "respond send_email, edit delete_file")).to_be_visible()
    assert found["send_email"] == "Phoned instead."
    assert f"Would delete old.txt, version {LARGE_ID}." in found["delete_file"]


@on_postgres
def test_what_was_due_still_runs_after_an_edit(page, visit, sdk):
    thread = sdk.threads.create(thread_id="user-42")["thread_id"]
    sdk.runs.wait(thread, "routed", input={"n": 0}, context={"largest_small": 4})
    visit(thread)
    for step, n, last in ("split", 1, "small"), ("left, right", 5, "large"):
        row(page, step).last.click()
        expect(page.locator("h1")).to_have_text(step)
        press(page, "Edit state")
        page.get_by_label("Update").fill('{"m": 1}')
        press(page, "Save and run")
        expect(page.get_by_role("alert")).to_contain_text("The state has no key 'm'")
        page.get_by_label("Update").fill(json.dumps({"n": n}))
        press(page, "Save and run")
        expect(page.locator("dialog")).to_have_count(0)
        expect(status(page)).to_have_text("done")
        assert state_of(sdk, thread) == {
            "n": n,
            "log": ["split", "left", "right", "after left", last],
        }
        expect(row(page, f"n = {n}").locator("strong")).to_have_text("edit")


def test_an_edited_tool_call_runs_as_edited_and_a_finished_one_not_again(page, visit, sdk):
    thread = complain(sdk, 500)

    def stored_result():
        """The call that fails may cancel the other call, which then needs another run."""
        if result := sdk.threads.get_state(thread)["tasks"][1]["result"]:
            return result["messages"][0]["content"]
        sdk.runs.wait(thread, "support", raise_error=False)

    tracked = until(stored_result)
    visit(thread)
    press(page.locator(".stacked .message", has_text="Let me look it up."), "Edit")
    message = json.loads(page.get_by_label("Value").input_value())
    message["tool_calls"][0]["args"]["number"] = 7
    page.get_by_label("Value").fill(json.dumps(message))
    press(page, "Save and run")
    expect(row(page, "Allow 2 calls")).to_be_visible()
    assert '"number": 7' in results(sdk, thread)["find_order"]
    assert results(sdk, thread)["track_parcel"] == tracked


@on_postgres
def test_an_edit_replaces_a_message_and_keeps_objects_and_secrets(page, visit, sdk):
    thread = start(sdk, "typed", {}, interrupt_before=["look"])
    visit(thread)
    for scope, label, old, new, button in (
        (page.locator(".message", has_text="Hello"), "Edit", "Hello", "Hi", "Only save"),
        (page, "Edit account", "ana", "ben", "Save and run"),
    ):
        press(scope, label)
        page.get_by_label("Value").fill(page.get_by_label("Value").input_value().replace(old, new))
        press(page, button)
        expect(page.locator("dialog")).to_have_count(0)
    expect(status(page)).to_have_text("done")
    state = state_of(sdk, thread)
    assert [message["content"] for message in state["chat"]] == ["Hi", "Bye"]
    assert state["seen"].startswith("['AIMessage', 'AIMessage'] ben True")


def test_new_input_sends_only_what_was_changed(page, visit, sdk):
    address = {"city": "Oslo", "since": "2024-05-06"}
    context = {"user": LARGE_ID, "limits": {"tokens": 1, "seconds": 2}}
    thread = start(sdk, "typed", {"retries": 9, "address": address}, context=context)
    visit(thread)
    expect(page.get_by_role("region", name="Context")).to_contain_text(str(LARGE_ID))

    def send(**typed):
        press(page, "New input")
        page.locator("dialog summary").click()
        for name, text in typed.items():
            page.get_by_label(name, exact=True).fill(text)
        press(page, "Run")
        expect(page.locator("dialog")).to_have_count(0)
        expect(status(page)).to_have_text("done")
        sent = sdk.runs.list(thread)[0]["kwargs"]
        return sent["input"], sent["context"]

    assert send(topic="tea") == ({"topic": "tea"}, context)
    assert send(city="Rome", tokens="5") == (
        {"address": address | {"city": "Rome"}},
        {"user": LARGE_ID, "limits": {"tokens": 5, "seconds": 2}},
    )
    press(page, "New input")
    page.get_by_label("Kind of Input").select_option("JSON")
    page.get_by_label("Input", exact=True).fill('{"topik": "tea"}')
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text('no key "topik"')


def test_new_input_asks_before_it_drops_a_question(page, visit, sdk):
    thread = start(sdk, "support", human("Refund twice."))
    visit(thread)
    press(page, "New input")
    page.get_by_label("Message", exact=True).fill("Close my account.")
    press(page, "Run")
    consent = page.get_by_label("Drop what is waiting for an answer: Allow refund")
    expect(consent).to_be_focused()
    assert len(sdk.runs.list(thread)) == 1
    consent.check()
    press(page, "Run")
    expect(row(page, "Allow 2 calls")).to_be_visible()


def test_typing_goes_on_while_the_thread_changes(page, visit, sdk):
    thread = start(sdk, "fan_out", {"n": 3})
    first, second, _ = (asked["id"] for asked in sdk.threads.get_state(thread)["interrupts"])
    visit(thread)
    answer = page.locator(".question", has_text="item 1").get_by_label("Answer", exact=True)
    answer.press_sequentially("se")
    for id, still_open in (first, 2), (second, 1):
        expect(answer).to_be_focused()
        sdk.runs.wait(thread, "fan_out", command={"resume": {id: "yes"}})
        catch_up(page)
        expect(page.locator(".question.open")).to_have_count(still_open)
        page.keyboard.type("nje")
        if still_open == 2:
            expect(answer).to_have_value("senje")
    page.keyboard.press("Tab")  # The field has gone, and only now do letters act as shortcuts.
    page.locator("h1").click()
    page.keyboard.press("j")
    expect(page.locator("h1")).to_have_text("start")


def test_a_slow_click_on_the_timeline_of_a_run_chooses_its_step(page, visit, sdk):
    thread = sdk.threads.create()["thread_id"]
    sdk.runs.create(thread, "counting", input={"n": 0})
    visit(thread)
    row(page, "n = ").nth(2).wait_for()
    page.mouse.move(150, 110)  # A row is here even under the notice of a slow server.
    page.evaluate(
        "void (onpointerdown = event => (window.aimedAt = event.target.closest('a')?.href))"
    )
    page.mouse.down()
    pressed_at = state_of(sdk, thread)["n"]
    until(lambda: state_of(sdk, thread)["n"] > pressed_at + 2)
    catch_up(page)
    page.mouse.up()
    expect(page).to_have_url(page.evaluate("aimedAt"))
    press(page, "Stop")
    expect(status(page)).to_have_text("unfinished")
