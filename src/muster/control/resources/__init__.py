"""Volumes, reservations and plug-ins' resources, and the operations that change them."""
