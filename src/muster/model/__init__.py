"""Values only: what users ask for, what is stored, and what travels between the programs."""
