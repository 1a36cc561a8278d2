"""Whose turn it is, and how room is kept or made for work that waits."""
