"""The agent: runs what the server orders on this machine, and reports what it sees."""
