"""The differences that are kept. Each rule names its row in docs/differences.md."""

import enum
import re
from collections.abc import Callable
from functools import partial

import attrs


class Key(enum.Enum):
    ABSENT = "absent"


ABSENT = Key.ABSENT


@attrs.frozen(eq=False)
class Rule:
    subject: str
    place: str
    """A regular expression that is searched for in a difference's place."""
    holds: Callable


def only_ours(difference):
    return difference.theirs is ABSENT


def only_theirs(difference):
    return difference.ours is ABSENT


def values(theirs, ours):
    return lambda difference: (difference.theirs, difference.ours) == (theirs, ours)


def mentioning(text, where):
    return lambda difference: re.search(text, repr(getattr(difference, where)))


def has_step_tag_besides(difference):
    if only_ours(difference) or only_theirs(difference):
        return False
    return [tag[:11] for tag in {*difference.ours} ^ {*difference.theirs}] == ["graph:step:"]


RULES = []


def accept(subject, place, holds=lambda difference: True):
    RULES.append(Rule(subject, place, holds))


def rule_for(difference):
    for rule in RULES:
        if re.search(rule.place, difference.place) and rule.holds(difference):
            return rule


_SETTINGS = "(user|tone|size|extra|lingers)"
_READING = r"^(GET .*(?<!/join)|POST .*(/history|/state|/checkpoint|/threads)) given\.factory"

row = partial(accept, "Default `durability`")
row(r"kwargs\.durability$", values("async", "sync"))

row = partial(accept, "`list_namespaces`")
row(r"body\.namespaces$", lambda d: all(found in d.theirs for found in d.ours))

row = partial(accept, "Who may call it without auth")
row(r"^OPTIONS .* status$", lambda d: d.ours == 403)
row(r"headers\.access-control-allow-private-network$", only_theirs)

row = partial(accept, "The end of a stream, and lost events")
row(r" events\.end$", only_ours)
row(r"headers\.location$", mentioning("rejoin=true", "ours"))

row = partial(accept, "A thread's `values`")
row(
    r"/(threads|{thread}|search) body(\[\])?\.(values|extracted)",
    mentioning("'(busy|error)'", "whole"),
)
row(r" body(\[\])?\.interrupts\.#", mentioning("seen before", "theirs"))

row = partial(accept, "The status of a copy of a paused or failed thread")
row(r"/copy body\.status$", lambda d: d.theirs == "idle")

row = partial(accept, "Joining a run that pauses")
row(r"/join body\.\w+$", lambda d: only_ours(d) and list(d.whole["body"]) == ["__interrupt__"])

row = partial(accept, "Changing an assistant's `context`")
row(r"^\w+ /assistants.* body(\[\])?\.config\.(tags|metadata|recursion_limit)$", only_ours)

row = partial(accept, "A thread's `config`")
row(r" body(\[\])?\.config\.", mentioning("state_updated_at", "whole"))
row(rf"{_READING}\.config\.(tags|recursion_limit|metadata|configurable\.{_SETTINGS})")
row(r"\.lingers$", only_theirs)

row = partial(accept, "`metadata` in an assistant's `config`")
row(r"(\.metadata|events\.messages\S*\[\])\.in_config$", only_ours)

row = partial(accept, "The keys of a run's `context`")
row(rf"(configurable|metadata)\.{_SETTINGS}$", only_ours)

row = partial(accept, "Labels for LangSmith")
row(r"\.langgraph_(api_url|api_version|host|plan|version|request_id)$", only_theirs)
row(r"\.__(request_start_time_ms|after_seconds|context_provided)__$", only_theirs)
row(r"\.(langsmith_session_name|__pregel_node_finished)$", only_theirs)

row = partial(accept, "A checkpoint's metadata")
row(r" (body|events).*\.metadata\.(deep|extra|checkpoint_\w+|langgraph_\w+)$", only_theirs)
row(r" events\.(checkpoints|debug).*\.metadata\.thread_id$", only_theirs)

row = partial(accept, "Keys of `configurable` in metadata")
row(rf"metadata\.({_SETTINGS}|user_id|langgraph_auth_user_id|checkpoint_(id|ns))$", only_theirs)

row = partial(accept, "The user in replies and events")
row(r" (body|events|given\.webhook).*\.langgraph_auth_", only_theirs)
row(r"kwargs\.config\.configurable\.user_id$", only_theirs)

row = partial(accept, "The user, without auth")
row(r"\.user_id$", lambda d: d.theirs == "" and d.ours in (None, ABSENT))
row(rf"{_READING}.*user$", values({"identity": "", "permissions": []}, None))

row = partial(accept, "A factory's `ServerRuntime[Context]`")
row(r"given\.factory\.runtime\.context\.", lambda d: ABSENT in (d.theirs, d.ours))

row = partial(accept, "Which auth handlers are asked")
row(r" given\.(threads\.(create|create_run|read)|assistants\.read)$", only_ours)
row(r"^POST /(threads|runs(/wait|/stream)?) given\.threads\.read$", only_theirs)

row = partial(accept, "What auth handlers are given")
row(r" given\.(authenticate\.path_params|\w+\.\w+\.value)\.", only_ours)
row(r"\.value\.\w+_id$", lambda d: str(d.ours).startswith("UUID"))
row(r"\.value\.end_time$", lambda d: str(d.ours).startswith("datetime"))
row(r"\.value\.context$", lambda d: d.theirs is None)
row(r"^POST /runs/(wait|stream) .*\.value\.if_not_exists$", values("create", "reject"))
row(r"/crons given\.threads\.read\.value\.metadata$", only_theirs)
row(r"/count given.*\.value\.limit$", values(0, 10))
row(r"\.value\.kwargs\.config\.configurable\.(langgraph_auth_|thread_id|checkpoint)", only_theirs)

row = partial(accept, "Deleting a run or an assistant")
row(r"^DELETE /assistants/{id} given\.threads\.update$", only_theirs)

row = partial(accept, "A run without a thread")
row(r"^POST /runs.*headers\.content-location$", mentioning("/threads/", "ours"))

row = partial(accept, "Keys outside the output schema")
row(
    r"/stream (events\.|order)",
    lambda d: "'scratch'" in repr(d.whole) and "'events'" in repr(d.request),
)
row(r"/join body\.(scratch|text)$", lambda d: only_theirs(d) and "scratch" in d.whole["body"])

row = partial(accept, "Both modes of messages at once")
row(
    r"/stream (events\.messages/|order\.of the others)",
    lambda d: {"messages", "messages-tuple"} <= {*(d.request["json"] or {}).get("stream_mode", ())},
)

row = partial(accept, "Tasks that a factory's stand-in lacks")
row(
    r"/(state|history) body(\[\])?\.(next|tasks|interrupts)$",
    lambda d: d.theirs == [] and "'sparing'" in repr(d.whole),
)

row = partial(accept, "The default `recursion_limit`")
row(r"\.config\.recursion_limit$", lambda d: d.theirs == 10011 and d.ours in (10007, ABSENT))
row(r"\.config\.recursion_limit$", lambda d: d.theirs == 25 and "'events'" in repr(d.request))

row = partial(accept, "Values that JSON lacks")
row(r"events\.custom\[\]\.value$", lambda d: d.theirs is None)

row = partial(accept, "`state_schema`")
row(r"\.state_schema\.(title|required|properties\.\w+\.default)$")
row(r"\.state_schema\.(type|properties)$", mentioning("__end__", "whole"))

row = partial(accept, "Schedules")
row(r"/crons body\.next_run_date$", mentioning("9-9", "request"))
row(r"/crons status$", lambda d: d.ours == 200 and "LW" in repr(d.request))

row = partial(accept, "Statuses")
row(r" status$", values(500, 200))
row(r"/copy status$", values(409, 404))
row(r"/versions status$", values(404, 200))
row(r"/crons status$", values(400, 422))
row(r"}/runs/crons status$", values(422, 404))  # Both the schedule and the thread are wrong.
row(r"headers\.x-pagination-total$", lambda d: d.whole["body"] == [])

row = partial(accept, "The state that a project's lifespan yields")
row(r"^GET /custom body\.state$", values(None, True))

row = partial(accept, "More fields and headers")
row(r"[ .]body(\[\])?\.(cancel_reason|now|error|interrupts|values|updated_at|ttl)$", only_ours)
row(r"headers\.x-pagination-", only_ours)
row(r"/runs(/batch)? body(\[\])?\.metadata\.graph_id$", only_ours)
row(r"given\.node\.config\.tags$", values(ABSENT, []))
row(r"headers\.access-control-expose-headers$", mentioning("Content-Location, Location", "ours"))
row(r"kwargs\.(checkpoint|strict_resume)$", only_ours)
row(
    r"\.metadata\.(thread_id|run_id|run_attempt|graph_id|assistant_id)$",
    lambda d: only_ours(d) and ".config." in d.place,
)
row(r"(parent_config\.configurable|\.metadata)\.(langgraph_auth_\w+|user_id)$", only_ours)
row(r"/subgraphs body\.\w+\.graph_id$", only_ours)
row(r"config\.configurable\.(if_busy|run_id|assistant_id|graph_id|user_id)$", only_ours)
row(r" events\.(checkpoints|debug).*\.(checkpoint|parent_checkpoint|state)$", only_ours)
row(r"\.checkpoint\.checkpoint_ns$", only_ours)

row = partial(accept, "Fields that say nothing")
row(r"\.response_schema$", values(None, ABSENT))
row(r"^GET /ok body\.services$", only_theirs)
row(r"/cancel headers\.(content-)?location$", only_theirs)
row(r"/crons.*\.payload\.(config|metadata\.owner)$", only_theirs)
row(r"/crons.*\.payload\.(metadata\.\w+|enabled|on_run_completed)$", only_ours)
row(r" events\.events:.*\.tags\[\]$", mentioning("seq:step:", "theirs"))
row(r" events\.events:.*\.tags$", has_step_tag_besides)
row(r" events\..*\.__is_for_execution__$", only_theirs)
row(r" events\.events:.*\.metadata\.tags$", only_theirs)
row(r"\.input\.goto$", values(None, []))
row(r"\.config\.configurable\.checkpoint_(id|ns)$", only_theirs)
