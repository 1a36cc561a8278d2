"""Calls the API: `client` and `admin` on `calls`, that on `servers`, and that on `http`."""
