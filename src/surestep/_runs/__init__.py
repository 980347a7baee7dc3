"""Durable runs: a run is a record that is accepted, queued, attempted, recovered and ended.

The database is the queue, and only the owner of a thread attempts its runs. So any number of
processes can share the work, and a message between them only says where to look.

    queue.py      the statements that move a run through its life
    attempt.py    one try at a run: own the thread, apply the input once, store the outcome
    worker.py     the attempts of one process, their limits, and its shutdown
    local.py      finds threads with work for a worker, without Temporal

The server and `Fleet` each supply a `Host`, which turns a record into a call of a graph. Nothing
here knows of HTTP or of Temporal.
"""
