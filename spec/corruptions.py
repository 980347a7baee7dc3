"""Ways to falsify a true trace, each of which the specification must notice.

Each returns the changed events, or None if the trace has nothing for it to change.
"""


def _find(events, action, kind=None):
    for index, event in enumerate(events):
        if event[0] == action and (kind is None or event[3][0] == kind):
            yield index, event


def _replace(events, index, *new):
    return [*events[:index], *new, *events[index + 1 :]]


def _saved_and_reported(events):
    for saved, (_, client, ns, entry) in _find(events, "Save", "outcome"):
        if (report := ("Report", client, (*ns, entry[1]))) in events:
            yield saved, events.index(report)


def report_before_saving(events):
    for saved, reported in _saved_and_reported(events):
        return _replace(_replace(events, reported), saved, events[reported], events[saved])


def lose_a_save(events):
    for saved, _ in _saved_and_reported(events):
        return _replace(events, saved)


def run_a_task_again(events):
    for index, event in _find(events, "Finish"):
        return _replace(events, index, event, ("Start", *event[1:]))


def commit_before_a_task_finishes(events):
    for index, event in _find(events, "Finish"):
        return _replace(events, index, ("Commit", *event[1:3], ()), event)


def change_a_value(events):
    for index, (*head, (kind, step, log, *rest)) in [*_find(events, "Save", "checkpoint")][-1:]:
        return _replace(events, index, (*head, (kind, step, log + 1, *rest)))


def fire_a_join_early(events):
    for index, (*head, (*values, nodes, sends, arrived, deferred)) in _find(
        events, "Save", "checkpoint"
    ):
        if targets := {join.target for join, _ in arrived}:
            entry = (*values, nodes | targets, sends, set(), deferred)
            return _replace(events, index, (*head, entry))


def change_an_answer(events):
    for index, (*head, (kind, answers)) in _find(events, "Save", "answers"):
        return _replace(events, index, (*head, (kind, {(to, n + 1) for to, n in answers})))


def let_in_a_second_owner(events):
    for index, event in _find(events, "Start"):
        return _replace(events, index, event, ("Begin", 3 - event[1], 0))


def claim_a_busy_thread(events):
    for index, (action, client, update, worked, stored) in _find(events, "Claim"):
        if not worked:
            return _replace(events, index, (action, client, update, True, stored))


def refuse_a_good_write(events):
    for index, (action, client, update, worked, stored) in _find(events, "Write"):
        if worked:
            return _replace(events, index, (action, client, update, False, stored[:-1]))


def lose_an_update(events):
    for index, (*head, stored) in _find(events, "Write"):
        if len(stored) > 1:
            return _replace(events, index, (*head, stored[1:]))


def change_the_last_state(events):
    for index, (*head, digest) in _find(events, "Read"):
        return _replace(events, index, (*head, digest + 1))


def show_a_step_early(events):
    for index, (_, durability, _, step) in _find(events, "Open"):
        if durability == "sync" and ("Start", step) in events[index + 1 : index + 2]:
            return [*events[: index + 2], ("Show", step + 1)]


def use_an_unsaved_answer(events):
    for index, _ in _find(events, "SaveAnswer"):
        if events[index + 1][0] == "Start":
            return _replace(events, index)


def run_a_saved_call_again(events):
    for index, (_, call, _) in _find(events, "Give"):
        runs = sum(event[0] == "Run" for event in events[:index])
        return [*events[:index], ("Attempt", False), ("Run", call, runs + 1, ())]


def merge_results_twice(events):
    for index, (action, log) in _find(events, "Commit"):
        return _replace(events, index, (action, log * 2))


def remember_another_branch(events):
    for index, (action, node, log, notes) in _find(events, "Run"):
        if node == 2 and ("GoBack" in {event[0] for event in events[:index]}):
            return _replace(events, index, (action, node, log, [*notes, 3]))


def rewrite_history(events):
    for index, (action, place, log) in _find(events, "Look"):
        return _replace(events, index, (action, place, [*log, 2]))


def hide_a_conflict(events):
    for index, (_, stored) in _find(events, "Conflict"):
        return _replace(events, index, ("Commit", stored))


def reorder_messages(events):
    for index, (action, stored) in _find(events, "Commit"):
        if len(stored["chat"]) > 1:
            return _replace(events, index, (action, {**stored, "chat": stored["chat"][::-1]}))


CORRUPTIONS = {
    "engine": [
        report_before_saving,
        lose_a_save,
        run_a_task_again,
        commit_before_a_task_finishes,
        change_a_value,
        fire_a_join_early,
        change_an_answer,
        let_in_a_second_owner,
    ],
    "faults": [report_before_saving, lose_a_save, change_the_last_state],
    "durability": [show_a_step_early, use_an_unsaved_answer],
    "calls": [run_a_saved_call_again, merge_results_twice],
    "past": [remember_another_branch, rewrite_history],
    "keys": [hide_a_conflict, reorder_messages],
    "leases": [claim_a_busy_thread, refuse_a_good_write, lose_an_update],
}
