"""The node's part of a *step*: one command, run as numbered *ranks* across a job's instances.

The step's *launcher* (`client.steps`) talks to one *runner* in each instance, over a `channel`. The
runner is the parent of that instance's ranks. It has the job's user and is in the attempt's cgroup,
so nothing that it is told needs to be trusted, and all that it holds counts against the job.

    launcher ── socket pair ───────────────────────────── runner    in the launcher's own attempt
    launcher ── stream ── server ── agent ── Unix socket ── runner    in any other

The server and the agent pass on bytes and keep none, so either may restart. Keepers load this
package, and it uses only the cheapest parts of the standard library.
"""
