"""Whether the weights tell training files (members) from controls (non-members)."""
