"""The commands that start and stop Muster's own daemons."""
