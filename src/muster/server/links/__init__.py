"""The server's end of the connections that agents open."""
