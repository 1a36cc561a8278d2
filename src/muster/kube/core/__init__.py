"""The Kubernetes scheduler's core. No I/O, no clock.

The shell sets `view.now`, shows it objects through `intake`, calls `placing.step`, and carries out
what is then in `view.actions`.
"""
