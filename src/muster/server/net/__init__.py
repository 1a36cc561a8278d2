"""The port, TLS, and the admin token in the server's home."""
