"""The handlers of the routes that `model.api` declares, by subject."""
