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


CORRUPTIONS = {
    "EngineTrace": [
        report_before_saving,
        lose_a_save,
        run_a_task_again,
        commit_before_a_task_finishes,
        change_a_value,
        fire_a_join_early,
        change_an_answer,
        let_in_a_second_owner,
    ],
    "OwnershipTrace": [claim_a_busy_thread, refuse_a_good_write, lose_an_update],
}
