"""Kubernetes objects as the scheduler's nodes and requests. The meaning is that of 1.34."""
