"""The commands that look after a cluster: access, quotas, nodes and backups."""
