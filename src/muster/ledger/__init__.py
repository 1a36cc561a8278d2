"""The node's core: which attempts it holds, and what it must do and say. No I/O, no clock."""
