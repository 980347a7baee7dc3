"""The `Runner` of a server that is one process."""
