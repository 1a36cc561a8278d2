"""Reading, serving and removing the logs that keepers write."""
