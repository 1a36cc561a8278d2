"""The filters that refuse nodes and the scores that rank them. Each explains itself."""
