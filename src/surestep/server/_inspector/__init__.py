"""The inspector: a page, and the routes from which it reads. See docs/inspector.md.

`reading` answers the page from a `Catalog` of threads, which is that of a server in `served` and
that of a bare database in `standalone`. To act, the page uses the protocol like any client.
"""
