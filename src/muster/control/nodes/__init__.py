"""Agents: joining, their reports and heartbeats, silence, and maintenance."""
