"""What the stand-in for a model says to the agents of the test project."""

import re
import threading

from tests.support.fake_services import Reply, call
from tests.support.serving import PATIENCE

LETTER = "Dear Ana,\n" + "We are sorry about the kettle. " * 60 + "\nYour account is now closed."
LARGE_ID = 2**62 + 1


class Gate(threading.Event):
    def wait(self, timeout=None):
        """The stand-in stalls for only 20 s by itself, which a loaded machine may outlast."""
        return super().wait(2 * PATIENCE)


speech = Gate()
"""A model that is asked to ramble stalls near its end, until this is set."""


def answer(request):
    asked = max(index for index, role in enumerate(request.roles) if role == "user")
    replies = request.roles[asked:].count("assistant")
    return _script(request.texts[asked], request.tools, request.last)[replies]


def _script(question, tools, last):
    done, found = f"All done. {last}", re.search(r"\d+", question)
    order = {"number": int(found[0]) if found else 0}
    if tools == ["search_policies"]:
        return [call("search_policies", query="damaged on arrival"), last]
    if tools in (["hand_over"], ["find_order"]):
        return [call("hand_over", worker="order_clerk"), call("find_order", **order), done, done]
    if "Ramble" in question:
        words = Reply("a-long-word " * 300 + "latest end", hold=speech, hold_after=301)
        return [call("find_order", number=7), words]
    if "twice" in question:
        return [call("refund", number=1, amount=1), call("refund", number=2, amount=2), done]
    if "Close" in question:
        email = ("send_email", {"to": "ana@example.com", "body": LETTER})
        deletion = ("delete_file", {"path": "ana.txt", "version": LARGE_ID, "dry_run": True})
        return [Reply(tool_calls=[email, deletion]), done]
    email = {"to": "ana@example.com", "body": "Your refund is on its way. Keep the kettle."}
    return [
        Reply(
            "Sorry to hear that. Let me look it up.",
            [("find_order", order), ("track_parcel", order)],
        ),
        call("ask_policy_agent", question="Do we refund damaged goods?"),
        Reply("That is covered.", [("refund", order | {"amount": 64.5}), ("send_email", email)]),
        done,
    ]
