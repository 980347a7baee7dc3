"""Checks that two users of one server cannot tell that the other exists.

Both users send a seeded mix of every request, aimed at their own records and at the other's. The
story is then played again for each user alone. A user's replies and stored rows must be the same
both times, and must never hold the marker that the other user puts in every field.

    project.py    the graph, and the styles of auth
    requests.py   one entry for each route. A new route or protocol adds its entries here.
    world.py      a server in this process, and its users
    check.py      plays the stories, and compares them
"""
