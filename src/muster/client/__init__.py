"""The API, as the commands call it."""
