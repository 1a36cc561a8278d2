"""Starting programs and signalling their descendants. Keepers load this, so it imports little."""
