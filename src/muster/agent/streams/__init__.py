"""The node's end of streams: input for an attempt, commands inside it, and ways to its ports."""
