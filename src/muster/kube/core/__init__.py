"""The Kubernetes scheduler's core. No I/O, no clock.

The shell sets `view.now`, shows it objects through `intake`, calls `placing.step`, and carries out
what is then in `view.actions`.

A waiting pod is *held* (it may not be tried), *queued*, *nominated* (victims are leaving a node for
it) or *assigned* to a node. Its bind is *sent* once its claims, and the rest of its gang, are
ready. It is charged to its node from its nomination or assignment, before the API server confirms
either, so that no room is given twice.
"""
