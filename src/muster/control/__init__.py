"""The server's core: decides what should run. It has no clock, and reads the store only in `load`.

The shell (`server.commit_loop`) makes a `Cluster` with `load.load`, and then takes *steps*:

1. It recalls the finished jobs that the inputs name (`load.read_finished`), and sets `cluster.now`.
2. It calls `step.apply` for each `Input`. That changes the cluster and marks the jobs concerned.
3. `step.finish_step` converges marked jobs, fires timers, places work, and returns a `Batch`.
4. It commits the batch's changes, calls `step.after_commit`, and only then sends and replies.

With no input, a step is due at `step.next_step_at`. An input that raises `MusterError` has changed
nothing. After any other exception, or a failed commit, the shell loads a new cluster; `bugs` says
which inputs are then applied again.
"""
