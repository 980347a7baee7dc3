"""Runs the tasks of a step: their nodes and routers, and all that happens inside them."""
