"""One attempt on this node: its sandbox, its keeper, its health and its result."""
