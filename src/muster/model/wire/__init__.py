"""What travels between the server, its agents and their providers."""
