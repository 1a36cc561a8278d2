"""`muster kube`'s shell: the API server, the election, and the port that explains and measures."""
