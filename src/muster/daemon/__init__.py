"""What the server and the agent do alike as long-running programs."""
