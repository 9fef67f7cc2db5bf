"""State dicts: reading them from files, and putting them into modules."""
