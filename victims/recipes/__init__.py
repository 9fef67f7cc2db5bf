"""The recipe half of a victim: its options, how it is trained, and the defences."""
