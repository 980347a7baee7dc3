"""The other protocols' cases, through two front ends that take turns, with two workers."""

# ruff: noqa: F401

import pytest

from tests.protocols import test_mcp
from tests.protocols.conftest import anyio_backend, gate
from tests.protocols.talking import CONFIG
from tests.protocols.test_a2a import (
    test_a_question_is_a_task_that_needs_input,
    test_a_reply_is_streamed_while_it_is_written,
    test_tasks_are_cancelled_and_rejoined,
)
from tests.protocols.test_commands import (
    test_a_connection_spans_runs_and_a_new_one_skips_those_that_have_ended,
    test_a_repeated_answer_does_not_reach_the_next_question,
    test_a_run_is_told_as_blocks_tools_and_subagents,
    test_a_run_that_is_replaced_ends_before_the_next_begins,
    test_a_subscription_that_is_older_than_its_thread_shows_only_its_users_runs,
    test_every_connection_gives_an_event_the_same_id_and_number,
)
from tests.support.fleet import ServedFleet

test_mcp_questions = test_mcp.test_the_user_answers_the_graphs_questions


@pytest.fixture(scope="module")
def server(temporal, postgres):
    with ServedFleet(CONFIG, temporal.address, postgres.create_database()) as fleet:
        yield fleet
