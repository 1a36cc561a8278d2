"""Notices a store that has lost changes, and keeps jobs from running twice because of it."""
