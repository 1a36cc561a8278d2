"""The HTTP API, by subject: each route's declaration, what it takes and what it answers.

The answers are also what `-o json` prints. Routes and fields are only ever added. States and
reasons are plain strings here, so that a client can read a newer server's. `base.Route` says how a
declaration is used.

The docstrings of an answer and of its fields are published in the manual's page on JSON output.
"""
