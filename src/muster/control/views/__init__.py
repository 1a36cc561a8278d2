"""The cluster as users see it. Nothing here changes it."""
