"""The agent: runs what the server orders on this machine, and reports what it sees.

`main` joins the parts below to `muster.ledger`, which decides. Each imports only those after it:
`run` (one attempt) and `providers` (resources), `logs`, `connection`, `state`, `hardware`,
`keeper`.
"""
