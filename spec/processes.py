"""Starts the processes that are to be killed and frozen."""

import multiprocessing


def start(target, *args):
    # A fork of this process could inherit a lock that one of its threads holds. The server that
    # forks instead has imported everything, so that each start is quick.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["spec.checks", "surestep.checkpoint.postgres"])
    process = context.Process(target=target, args=args)
    process.start()
    return process
