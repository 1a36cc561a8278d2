"""The server: the commit loop around `control`, the HTTP API, and the agents' connections."""
