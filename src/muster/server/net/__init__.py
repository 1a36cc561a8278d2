"""The listening port, and TLS on it."""
