"""Takes waiting work from the queue to nodes, and keeps or makes room for it."""
