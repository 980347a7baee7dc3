"""The one run loop, and all that it needs to run tasks, pause, save and stream."""
