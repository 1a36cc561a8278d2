"""What this machine has and uses: cores, NUMA nodes, memory, GPUs, and the cgroups over them."""
