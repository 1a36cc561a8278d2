"""Durable tables of records, for the server and for each agent."""
