"""Whatever owns resources on a node: the host, its GPUs, its disks, and plug-ins."""
