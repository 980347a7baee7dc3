"""The run loop, and the ways to take its results."""
