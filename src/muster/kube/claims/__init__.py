"""What pods claim besides their nodes' resources: volumes and devices.

Each of the two has a *tracker*, which the live scheduler and `simulate` both fill with objects. It
says what a pod's claims ask of a node, and is the engine's supply for those that are not yet met.

When the live scheduler places a pod, the tracker *promises* it particular volumes or devices. It
then gives the writes that make the promise true, one after another as the watch shows each, and
the pod is bound only after the last.
"""
