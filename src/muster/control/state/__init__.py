"""What the server holds in memory: the `Cluster` and its parts."""
