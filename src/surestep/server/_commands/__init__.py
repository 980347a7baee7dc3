"""The command protocol, which `@langchain/react` 1.x and `client.threads.stream()` speak.

A command starts an ordinary run. Each subscription translates the run's ordinary events anew, and
gives them the same ids as any other subscription would, so no server keeps anything for a client.

    routes.py         the two routes, and the commands
    modes.py          the stream modes that the translation needs
    subscription.py   which run a connection is shown, and what it is sent
    translating.py    one run's events, in the protocol's shapes
    messages.py       a model's chunks, as content blocks
"""
