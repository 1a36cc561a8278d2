"""Inside one node: which cores, NUMA nodes, cards and ports an instance gets."""
