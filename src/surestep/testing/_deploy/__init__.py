"""Checks stored threads against new code. It only reads, and runs no node.

`threads` walks each thread's checkpoints. `resuming` asks whether the newest could go on, and
`replaying` does each finished step again from the stored results of its tasks.
"""
