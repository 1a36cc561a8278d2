"""What this machine has: cores, NUMA nodes, memory and GPUs, and how much is in use."""
