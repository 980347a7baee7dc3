"""The inspector: a page, and the routes from which it reads. See docs/inspector.md.

`reading` answers the page from a `Catalog` of threads, which is that of a server in `served` and
that of a bare database in `standalone`. The page edits a state through `editing`, and starts and
stops runs by the protocol, like any client. To read the page's code, start with static/main.js.
"""
