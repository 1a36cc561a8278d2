"""The commands that submit work, change it and get inside it."""
