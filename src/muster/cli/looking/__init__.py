"""The commands that list, show and explain, and change nothing."""
