"""Decides where work goes. No I/O, no clock."""
