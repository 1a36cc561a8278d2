"""Programs for developing Muster, which are not shipped."""
