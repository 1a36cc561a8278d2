"""Decides where work goes. No I/O, no clock. Each part imports only those below it.

gang              instances that start together or not at all
queue/            whose turn it is, backfill reservations and preemption
engine            the best node for one request, and trials
cache, explain    each shape's scores; refusals and near misses in words
rules/            filters and scores
table             every node, as numpy columns
hardware/         cores, NUMA nodes and cards inside one node
"""
