"""`muster proxy`: one address for a service whose instances come and go.

It is a client of the server, in a process of its own. `following` keeps a `pool` of addresses up to
date, and `http` or `tcp` passes traffic to them.
"""
