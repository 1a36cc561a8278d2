"""`muster simulate`: places described work on a described cluster, with the real engine."""
