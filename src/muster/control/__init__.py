"""The server's core: decides what should run. No I/O, no clock.

The shell sets `cluster.now`, calls a function for each of the events that it has,
calls `step.finish_step`, commits the batch that this returns, and only then sends its messages.
A function that raises `MusterError` has changed nothing.
"""
