"""The handlers of the HTTP API, by subject."""
